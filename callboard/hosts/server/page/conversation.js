// One task's conversation, built up event by event.

import { asText, badge, h, spelled } from "./dom.js";

const DONE = { approve: "Approved", deny: "Denied", settle: "Settled", answer: "Answered" };

export class Conversation {
  element = h("ol.conversation", { "aria-label": "Conversation" });
  calls = new Map();
  draft = null;
  lastSaid = null;

  take(event) {
    switch (event.type) {
      case "task_created":
        if (!event.arguments) this.say("user", event.creator ?? "user", event.task.description || event.task.title, event.attachments);
        else this.call({ name: event.task.title, arguments: event.arguments });
        break;
      case "task_reopened":
        if (event.anew) this.take(event.anew);
        break;
      case "mail_sent":
        this.say("user", event.sender, event.text, event.attachments);
        break;
      case "text_delta":
        (this.draft ??= this.say("agent.draft", event.agent, "")).lastChild.append(event.text);
        break;
      case "delta_reset":
      case "model_call_started":
        this.dropDraft();
        break;
      case "model_call_failed":
        this.dropDraft();
        this.note(`The model failed: ${event.error}`);
        break;
      case "model_replied":
        this.dropDraft();
        this.lastSaid = event.message.text;
        if (event.message.text) this.say("agent", event.agent, event.message.text);
        event.message.tool_calls.forEach((call) => this.call(call));
        break;
      case "step_started":
        this.call(event.call);
        break;
      case "tool_call_started":
        this.mark(event.call_id, "running");
        break;
      case "tool_call_waiting":
        this.mark(event.call_id, "waiting");
        break;
      case "request_opened":
        this.mark(event.request.call_id, "waiting");
        if (event.request.kind === "question") this.say("agent", event.agent, event.request.reason);
        break;
      case "request_decided":
        this.decided(event.decision);
        break;
      case "tool_call_finished":
        this.mark(event.call_id, event.status);
        this.calls.get(event.call_id)?.append(h("pre", {}, event.text));
        break;
      case "handed_over":
        this.note(`Handed over to ${event.to}`);
        break;
      case "task_completed":
        // An answer that is typed, or that a hook held back, has not been in any reply.
        if (event.output !== null && asText(event.output).trim() !== this.lastSaid?.trim()) {
          this.say("agent", event.agent, asText(event.output));
        }
        break;
      case "task_failed":
      case "task_cancelled":
      case "task_skipped":
        this.dropDraft();
        this.note(event.error.message, ".error");
    }
  }

  say(side, who, text, attachments = []) {
    const files = attachments.map(({ name }) => h("span.file", {}, name));
    return this.element.appendChild(h(`li.said.${side}`, {}, h("b", {}, who, files), h("p", { dir: "auto" }, text)));
  }

  note(text, style = "") {
    this.element.append(h(`li.note${style}`, {}, text));
  }

  decided({ verdict, by, text, value, arguments: edited, expired }) {
    if (verdict === "answer") return this.say("user", by ?? "user", asText(value));
    const how = `${edited ? ` with ${JSON.stringify(edited)}` : ""}${text ? `: ${text}` : ""}`;
    return this.note(expired ? "Expired" : `${DONE[verdict]}${by ? ` by ${by}` : ""}${how}`);
  }

  call({ id, name, arguments: given }) {
    const gist = Object.values(given).map((value) => (typeof value === "string" ? value : JSON.stringify(value)));
    const summary = h("summary", {}, h("b", {}, name), h("code", {}, gist.join(", ").slice(0, 200)), h("span"));
    this.calls.set(id, h("details", {}, summary, h("pre", {}, spelled(asText(given)))));
    this.element.append(h("li.call", {}, this.calls.get(id)));
  }

  mark(callId, status) {
    this.calls.get(callId)?.firstChild.lastChild.replaceWith(badge(status));
  }

  dropDraft() {
    this.draft?.remove();
    this.draft = null;
  }
}
