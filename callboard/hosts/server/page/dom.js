// Making elements and formatting values. Text only ever becomes a text node.

export const $ = (selector, within = document) => within.querySelector(selector);

/** An element such as h("p.muted", {title}, "text"). Children that are null, false or empty are left out. */
export function h(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "role" || key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Characters that would hide or reorder text are spelled out, so that a person approves what they read. */
export function spelled(text) {
  const hidden = /((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
  const code = (sign) => `U+${sign.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const fragment = document.createDocumentFragment();
  text.split(hidden).forEach((part, place) => fragment.append(place % 2 ? h("mark", {}, code(part)) : part));
  return fragment;
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const badge = (status) => h(`span.badge.${status}`, {}, status.replace("_", " "));

export const linkTo = (runId) => `#${new URLSearchParams({ run: runId })}`;

export function cost({ usd, input_tokens, output_tokens }) {
  const count = new Intl.NumberFormat("en", { notation: "compact" }).format(input_tokens + output_tokens);
  return usd ? `$${usd.toFixed(usd < 1 ? 4 : 2)} · ${count} tokens` : `${count} tokens`;
}

export function when(seconds) {
  const date = new Date(seconds * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit" });
}

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${(seconds / size).toFixed(1)} ${unit}`;
}

/** Run `work` for a form, once at a time. If it fails, the form says why and keeps what was typed. */
export async function attempt(form, work) {
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  $(".error", form).textContent = "";
  try {
    await work();
  } catch (error) {
    $(".error", form).textContent = error.message;
  } finally {
    form.ariaBusy = "false";
  }
}

export function onSubmit(form, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, work);
  });
}

/** Enter sends, and Shift+Enter begins a new line. */
export function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}
