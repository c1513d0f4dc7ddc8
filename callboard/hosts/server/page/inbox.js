// A card for each open request. A card stays as it is while its request waits, so that no edit is lost.

import * as api from "./api.js";
import { $, asText, attempt, h, linkTo, onSubmit, sendOnEnter, spelled, when } from "./dom.js";

const KINDS = {
  approval: ["Approval", ({ agent, tool }) => `${agent} wants to run ${tool}`],
  plan: ["Plan", ({ agent }) => `${agent} proposes a plan`],
  in_doubt: ["In doubt", ({ tool }) => `Did ${tool} take effect?`],
  question: ["Question", ({ agent }) => `${agent} asks`],
  deferred: ["Result", ({ tool }) => `${tool} waits for its result`],
  signal: ["Signal", ({ agent }) => `${agent} waits for a signal`],
};
const DONE = { approve: "approved", deny: "denied", settle: "settled", answer: "answered" };
const cards = new Map();
let caller = null;

export const setCaller = (team) => (caller = team);

const keyOf = (row, request) => JSON.stringify([row.id, row.created, request.id]);

export function update(row, decided) {
  const waiting = row.waiting.filter((request) => caller.approves || request.kind === "question");
  for (const request of waiting.filter((each) => !cards.has(keyOf(row, each)))) {
    cards.set(keyOf(row, request), new Card(row, request));
    $("#announcer").textContent = `Waiting: ${KINDS[request.kind][1](request)}`;
  }
  const open = new Set(waiting.map((request) => keyOf(row, request)));
  for (const [key, card] of cards) {
    if (card.request.run_id === row.id && !open.has(key)) card.closeBy(decided[card.request.id]);
  }
  count();
}

/** After a lost connection, a request may have been decided in a run that no list shows. */
export async function recheck() {
  for (const card of [...cards.values()].filter((each) => each.isOpen)) {
    const run = await api.get(api.pathOf(card.request.run_id)).catch((error) => error.status === 404 && { waiting: [] });
    if (run && !run.waiting.some(({ id }) => id === card.request.id)) card.closeBy();
  }
}

function count() {
  const open = [...cards.values()].filter((card) => card.isOpen).length;
  for (const each of document.querySelectorAll(".count")) each.textContent = open || "";
  document.title = `${open ? `(${open}) ` : ""}Callboard`;
  $("#inbox-empty").hidden = $("#requests").children.length > 0;
}

class Card {
  isOpen = true;
  isSending = false;

  constructor(row, request) {
    const [kind, heading] = KINDS[request.kind];
    const isAboutCall = ["approval", "in_doubt", "deferred"].includes(request.kind);
    const given = isAboutCall && argumentsOf(request.arguments);
    this.request = request;
    this.controls = h("div.controls");
    this.form = h(
      "form.card",
      { "aria-label": heading(request), tabIndex: -1 },
      h("p.line", {}, h(`span.badge.${request.kind}`, {}, kind), h("a", { href: linkTo(row.id) }, row.title || row.id)),
      h("h3", {}, heading(request)),
      h(isAboutCall || request.kind === "plan" ? "p.muted" : "p.asked", {}, spelled(request.reason)),
      request.preview && preview(request.preview),
      isDiff(request.preview) && given ? h("details", {}, h("summary", {}, "The call's arguments"), given) : given,
      request.expires_at && h("p.muted", {}, `It expires at ${when(request.expires_at)}.`),
      this.controls,
      h("p.error", { role: "alert" }),
    );
    // The second half of a double click must not land on the card that has just moved up.
    this.form.addEventListener("click", (event) => {
      if (event.detail > 1 && event.target.closest("button")) {
        event.preventDefault();
        event.stopPropagation();
      }
    }, true);
    this.form.addEventListener("keydown", (event) => event.key === "Escape" && this.isOpen && this.back());
    onSubmit(this.form, () => this.send(this.read()));
    this.offer();
    $("#requests").append(this.form);
  }

  /** The choices that the request's kind allows. */
  offer() {
    const { kind, json_schema: schema } = this.request;
    const atOnce = (label, body, style = "") => button(label, () => attempt(this.form, () => this.send(body)), style);
    const deny = (label) => button(label, () => this.askReason(label));
    if (kind === "approval" || kind === "plan") {
      const canEdit = kind === "approval" && Object.keys(this.request.arguments).length > 0;
      const edit = canEdit && button("Edit", () => this.askEdit());
      this.put([], [atOnce("Approve", { decision: "approve" }, ".primary"), edit, deny("Deny")]);
    } else if (kind === "in_doubt") {
      const settle = button("It happened", () => this.askResult());
      this.put([], [settle, atOnce("Run it again", { decision: "approve" }), deny("Give it up")]);
    } else if (schema.type === "boolean" || schema.enum) {
      const label = (value) => (value === true ? "Yes" : value === false ? "No" : asText(value));
      const choices = (schema.enum ?? [true, false]).map((value) => atOnce(label(value), { decision: "answer", value }));
      this.put([], [...choices, deny("Decline")]);
    } else {
      const isText = schema.type === "string";
      const isFree = !Object.keys(schema).length;
      const answer = field(isText || isFree ? "Answer" : "Answer, as JSON", "", { required: true });
      const shape = !isText && !isFree && h("details", {}, h("summary", {}, "What it must fit"), h("pre", {}, asText(schema)));
      this.read = () => ({ decision: "answer", value: isText ? answer.text() : answer.json(isFree) });
      this.put([answer.label, shape], [h("button.primary", {}, "Answer"), deny("Decline")]);
    }
  }

  askReason(label) {
    const reason = field("Reason, which the agent is told", "");
    this.ask([reason], h("button.danger", {}, label), () => ({ decision: "deny", reason: reason.text() }));
  }

  askResult() {
    const result = field("Its result, which the agent is told", "It was done.");
    this.ask([result], h("button.primary", {}, "Settle"), () => ({ decision: "settle", value: result.json(true) }));
  }

  askEdit() {
    const given = Object.entries(this.request.arguments);
    const fields = given.map(([name, value]) => field(name, asText(value)));
    // A field that was not touched keeps its very value, since a text box changes line endings.
    const edited = ([name, value], place) => {
      const each = fields[place];
      return [name, !each.isChanged() ? value : typeof value === "string" ? each.text() : each.json(true)];
    };
    const read = () => ({ decision: "approve", arguments: Object.fromEntries(given.map(edited)) });
    this.ask(fields, h("button.primary", {}, "Approve with these"), read);
  }

  ask(fields, submit, read) {
    this.read = read;
    this.isAsking = true;
    this.put(fields.map((each) => each.label), [submit, button("Back", () => this.back())]);
    $("textarea", this.form).focus();
  }

  back() {
    if (!this.isAsking) return;
    this.isAsking = false;
    this.offer();
    this.form.focus();
  }

  put(fields, buttons) {
    this.controls.replaceChildren(...fields.filter(Boolean), h("div.actions", {}, buttons));
  }

  async send(body) {
    this.isSending = true;
    try {
      await api.post(`${api.pathOf(this.request.run_id)}/requests/${this.request.id}`, body);
      // The server takes the same decision from a second person without complaint.
      if (this.heard?.by && this.heard.by !== caller.caller) return this.close(news(this.heard));
      $("#announcer").textContent = `You ${DONE[body.decision]} it.`;
      this.remove();
    } catch (error) {
      if (error.status === 409) return this.close(error.message);
      if (this.heard !== undefined) return this.close(news(this.heard));
      throw error;
    } finally {
      this.isSending = false;
    }
  }

  /** The request no longer waits. Who decided it may be told a moment later. */
  closeBy(decision = null) {
    if (this.heard || (this.heard === null && !decision)) return;
    this.heard = decision;
    if (!this.isSending && this.form.isConnected && !this.isRefused) this.close(news(decision));
  }

  close(text) {
    const hadFocus = this.form.contains(document.activeElement);
    this.isOpen = false;
    this.isRefused = this.isSending;
    this.form.classList.add("closed");
    this.put([h("p.news", { role: "status" }, text)], [button("Dismiss", () => this.remove())]);
    if (hadFocus) this.form.focus();
    count();
  }

  /** The focus goes to the next card itself, where one more Enter decides nothing. */
  remove() {
    if (this.form.contains(document.activeElement)) (this.form.nextElementSibling ?? $("#inbox-title")).focus();
    this.isOpen = false;
    this.form.remove();
    count();
  }
}

function news(decision) {
  if (!decision) return "This no longer waits: it was decided elsewhere, or its task has ended.";
  if (decision.expired) return "This has expired.";
  return `Someone else decided first: ${decision.by ?? "a program"} ${DONE[decision.verdict]} it.`;
}

const button = (label, onclick, style = "") => h(`button${style}`, { type: "button", onclick }, label);

function field(name, value, properties = {}) {
  const rows = Math.min(10, value.split("\n").length);
  const box = h("textarea", { value, rows, onkeydown: rows > 1 ? null : sendOnEnter, ...properties });
  const first = box.value;
  const json = (orText) => {
    try {
      return api.parse(box.value);
    } catch (error) {
      if (orText) return box.value;
      throw new Error(`That is not JSON: ${error.message}`);
    }
  };
  const text = () => (value.includes("\r\n") ? box.value.replaceAll("\n", "\r\n") : box.value);
  return { label: h("label", {}, name, box), text, json, isChanged: () => box.value !== first };
}

function argumentsOf(given) {
  const pair = ([name, value]) => [h("dt", {}, spelled(name)), h("dd", {}, h("pre", {}, spelled(asText(value) || '""')))];
  return Object.keys(given).length > 0 && h("dl", {}, Object.entries(given).flatMap(pair));
}

const isDiff = (text) => /^--- .*\n\+\+\+ .*\n@@ /.test(text);

function preview(text) {
  const styles = isDiff(text) ? { "+": ".added", "-": ".removed", "@": ".hunk" } : {};
  const block = h("pre.preview");
  for (const line of text.replace(/\n$/, "").split("\n")) block.append(h(`span${styles[line[0]] ?? ""}`, {}, spelled(line)));
  return block;
}
