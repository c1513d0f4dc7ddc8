// The list of runs, and the form that starts one.

import * as api from "./api.js";
import { $, badge, cost, h, linkTo, onSubmit, sendOnEnter, when } from "./dom.js";

const list = $("#run-list");
const form = $("#start");
const items = new Map();
let selected = null;
let nextId = null;

export const newest = () => list.firstElementChild?.row.id;

export function update(row) {
  if (items.get(row.id)?.row.created !== row.created) {
    items.get(row.id)?.remove();
    items.set(row.id, h("li", {}, h("a", { href: linkTo(row.id) })));
    list.insertBefore(items.get(row.id), [...list.children].find((each) => each.row.created < row.created) ?? null);
  }
  const item = Object.assign(items.get(row.id), { row });
  item.firstChild.ariaCurrent = row.id === selected;
  item.firstChild.replaceChildren(
    h("span.title", {}, row.title || row.id),
    h("span.line", {}, badge(row.status), h("span", {}, cost(row.usage))),
    h("span.line", {}, h("code", {}, row.id), h("span", {}, when(row.created))),
  );
  $("#runs-empty").hidden = true;
}

export function select(id) {
  selected = id;
  for (const [each, item] of items) item.firstChild.ariaCurrent = each === id;
}

export function setTeam({ agents, workflows }) {
  if ($("dialog").open) return;
  const goal = agents.length ? [h("option", { value: "" }, `A goal for ${agents[0]}`)] : [];
  form.workflow.replaceChildren(...goal, ...workflows.map((name) => h("option", { value: name }, `The workflow ${name}`)));
  $("#start-kind").hidden = !workflows.length;
  describe();
}

function describe() {
  $("#start-label").textContent = form.workflow.value ? "Arguments, as a JSON object" : "Goal or first message";
  $("#start-files").hidden = !(form.text.required = !form.workflow.value);
}

form.workflow.onchange = describe;
form.text.onkeydown = sendOnEnter;
form.oninput = () => (nextId = null);
form.close.onclick = () => $("dialog").close();
$("#new-run").onclick = () => {
  $("dialog").showModal();
  form.text.focus();
};

onSubmit(form, async () => {
  const [workflow, text] = [form.workflow.value, form.text.value];
  const work = workflow
    ? { workflow, arguments: api.parse(text.trim() || "{}") }
    : { goal: text, attachments: await api.uploads(form.files) };
  // A second try has the same id, so it starts nothing new if only the answer to the first was lost.
  const { id } = await api.post("runs", { ...work, id: (nextId ??= api.newKey().slice(4)) });
  form.text.value = form.files.value = "";
  nextId = null;
  $("dialog").close();
  location.hash = linkTo(id);
});
