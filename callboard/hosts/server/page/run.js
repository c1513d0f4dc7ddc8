// One run, live. Its stream is open only while it works, since a browser allows few connections to one server.

import * as api from "./api.js";
import { Conversation } from "./conversation.js";
import { $, attempt, badge, cost, h, onSubmit, sendOnEnter } from "./dom.js";
import { Timeline } from "./timeline.js";

const UNENDED = ["queued", "running", "waiting"];

export class RunView {
  seq = 0;
  wanted = 0;
  closing = new AbortController();
  conversations = new Map();
  timeline = new Timeline((taskId) => this.choose(taskId));

  constructor(id, place) {
    this.id = id;
    this.title = h("h2", { tabIndex: -1 }, id);
    this.facts = h("p.line");
    this.cancel = h("button", { hidden: true, onclick: () => this.askToCancel() }, "Cancel run");
    this.header = h("header", {}, h("div", {}, this.title, this.facts, h("p.error", { role: "alert" })), this.cancel);
    this.talk = h("div.scroll", { tabIndex: 0 });
    this.box = this.messageBox();
    place.replaceChildren(this.header, this.timeline.element, this.talk, this.box);
    this.follow();
  }

  focus() {
    this.title.focus();
  }

  close() {
    this.closing.abort();
  }

  update(row) {
    this.wanted = row.seq;
    this.hasRow = true;
    this.describe(row);
    if (row.seq > this.seq) this.follow();
  }

  describe({ status, usage, error }) {
    this.facts.replaceChildren(badge(status), h("span", {}, cost(usage)), h("code", {}, this.id));
    $(".error", this.header).textContent = status === "failed" ? error.message : "";
    this.cancel.hidden = !UNENDED.includes(status);
  }

  /** Read on from the last event. After a lost connection the page calls this again. */
  async follow() {
    if (this.isFollowing) return;
    this.isFollowing = true;
    try {
      for (let before = null; before === null || (this.wanted > this.seq && this.seq > before); ) {
        before = this.seq;
        for await (const event of api.stream(`${api.pathOf(this.id)}/events?after=${this.seq}`, this.closing.signal)) {
          if (event) this.take(event);
        }
      }
      if (!this.hasRow) this.describe(await api.get(api.pathOf(this.id)));
    } catch (error) {
      if (error.status) $(".error", this.header).textContent = error.message;
      const mayPass = !error.status || error.status === 429 || error.status === 503;
      if (mayPass && !this.closing.signal.aborted) setTimeout(() => this.follow(), 2000);
    } finally {
      this.isFollowing = false;
    }
  }

  take(event) {
    this.redraw();
    if (event.seq > this.seq) this.timeline.take(event);
    this.seq = Math.max(this.seq, event.seq);
    if (event.type === "run_started") this.box.hidden = event.workflow !== null;
    if (event.type === "task_created") {
      this.conversations.set(event.task.id, new Conversation());
      if (!this.chosen) this.title.textContent = event.task.title;
      if (!this.chosen) this.choose(event.task.id);
    }
    const readers = event.type === "mail_sent" ? event.tasks : [event.type === "task_created" ? event.task.id : event.task_id];
    for (const taskId of readers) this.conversations.get(taskId)?.take(event);
  }

  choose(taskId) {
    this.chosen = taskId;
    this.talk.replaceChildren(this.conversations.get(taskId).element);
    this.redraw();
  }

  /** Once a frame. The conversation stays at its end, unless the reader has scrolled away from there. */
  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    const isAtEnd = this.talk.scrollHeight - this.talk.scrollTop - this.talk.clientHeight < 60;
    requestAnimationFrame(() => {
      this.isDue = false;
      this.timeline.draw(this.chosen);
      if (isAtEnd) this.talk.scrollTop = this.talk.scrollHeight;
    });
  }

  askToCancel() {
    if (confirm("Cancel this run?")) attempt(this.header, () => api.post(`${api.pathOf(this.id)}/cancel`));
  }

  messageBox() {
    const text = h("textarea", { rows: 1, required: true, placeholder: "Message", "aria-label": "Message", onkeydown: sendOnEnter });
    const files = h("input.unseen", { type: "file", multiple: true, onchange: () => showFiles() });
    const attach = h("span", {}, "Attach");
    const showFiles = () => (attach.textContent = files.files.length ? `${files.files.length} attached` : "Attach");
    const controls = [text, h("label.button", {}, files, attach), h("button.primary", {}, "Send")];
    // A second try of the same message has the same key, so it is not said twice.
    let key = api.newKey();
    const form = h("form.message", { hidden: true, oninput: () => (key = api.newKey()) }, h("p.error", { role: "alert" }), controls);
    onSubmit(form, async () => {
      const sent = text.value;
      await api.post(`${api.pathOf(this.id)}/messages`, { text: sent, key, attachments: await api.uploads(files) });
      text.value = text.value.startsWith(sent) ? text.value.slice(sent.length) : text.value;
      files.value = "";
      key = api.newKey();
      showFiles();
    });
    return form;
  }
}
