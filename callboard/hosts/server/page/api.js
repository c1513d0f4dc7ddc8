// Calls to the server. Paths are relative, so the page works wherever the app is mounted.

const SILENCE = 40_000; // The server pings every 15 seconds, so a stream that is quiet for this long is dead.

export const setToken = (token) => sessionStorage.setItem("callboard-token", token);
export const token = () => sessionStorage.getItem("callboard-token");
export const pathOf = (runId) => `runs/${encodeURIComponent(runId)}`;
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const newKey = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0");

/** A whole number that is too large for a double keeps its digits, both on the page and in an edit. */
export function parse(text) {
  return JSON.parse(text, (key, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context
      ? JSON.rawJSON(context.source)
      : value,
  );
}

async function send(path, options = {}) {
  const headers = { ...options.headers, ...(token() && { Authorization: `Bearer ${token()}` }) };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new Error("The server cannot be reached. Try again.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

export const get = async (path) => parse(await (await send(path)).text());

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await send(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** The data of server-sent events, and null for a comment. EventSource cannot send a token. */
export async function* stream(path, signal) {
  const dead = new AbortController();
  const drop = () => dead.abort();
  let timer = setTimeout(drop, SILENCE);
  addEventListener("offline", drop, { signal: dead.signal });
  try {
    const response = await send(path, { signal: AbortSignal.any([dead.signal, signal].filter(Boolean)) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = setTimeout(drop, SILENCE);
      const lines = read.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) {
        if (line.startsWith("data: ")) yield parse(line.slice(6));
        else if (line.startsWith(":")) yield null;
      }
    }
  } finally {
    clearTimeout(timer);
    drop();
  }
}

export function uploads(input) {
  const read = (file) =>
    new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve({ name: file.name, data: reader.result.split("base64,")[1] ?? "" });
      reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
      reader.readAsDataURL(file);
    });
  return Promise.all([...input.files].map(read));
}
