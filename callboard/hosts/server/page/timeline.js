// A run's tasks and steps as bars. Where there is only one task, its tool calls are shown too.

import { duration, h } from "./dom.js";

const MOST = 200;
const LONGEST_GAP = 0.4; // Seconds. A wait for a person would otherwise squeeze all the work into a hair.
const STATES = {
  task_started: "running",
  task_waiting: "waiting",
  task_released: "pending",
  task_reopened: "pending",
  task_completed: "completed",
  task_failed: "failed",
  task_cancelled: "cancelled",
  task_skipped: "cancelled",
};
const OPEN = ["pending", "running", "waiting"];

export class Timeline {
  element = h("ol.timeline", { "aria-label": "Timeline" });
  tasks = new Map();
  calls = new Map();
  lanes = [];
  running = new Set();
  clock = 0;
  time = null;

  constructor(choose) {
    this.choose = choose;
  }

  take(event) {
    const gap = Math.max(0, event.time - (this.time ?? event.time));
    this.clock += this.running.size ? gap : Math.min(gap, Math.max(LONGEST_GAP, this.clock / 8));
    this.time = event.time;
    const task = this.tasks.get(event.task_id);
    const call = (id, name, isStep) => this.calls.get(id) ?? this.add(this.calls, id, event, { name, isStep, isCall: true });
    if (event.type === "task_created") {
      this.add(this.tasks, event.task.id, event, { name: event.task.title, agent: event.agent, taskId: event.task.id });
    } else if (event.type === "handed_over") {
      task.agent = event.to;
    } else if (event.type in STATES) {
      task.agent = event.agent;
      this.set(task, STATES[event.type]);
      if (task.state === "running") this.running.add(task);
      else this.running.delete(task);
    } else if (event.type === "step_started") {
      this.set(call(event.call.id, [event.call.name, ...event.branch].join(" · "), true), "running");
    } else if (event.type === "tool_call_started") {
      this.set(call(event.call_id, event.tool), "running");
    } else if (event.type === "request_opened") {
      this.set(call(event.request.call_id, event.request.tool), "waiting");
    } else if (event.type === "tool_call_finished") {
      this.set(call(event.call_id, event.tool), event.status === "completed" ? "completed" : "failed");
    }
  }

  add(kind, id, event, about) {
    const lane = { taskId: event.task_id, began: this.time, spans: [], ...about };
    kind.set(id, lane);
    this.lanes.push(lane);
    this.set(lane, "pending");
    return lane;
  }

  set(lane, state) {
    if (OPEN.includes(lane.state)) lane.spans.at(-1).to = this.clock;
    if (OPEN.includes(state)) lane.spans.push({ state, from: this.clock });
    Object.assign(lane, { state, changed: this.time });
  }

  draw(chosen) {
    const lanes = this.lanes.filter((lane) => !lane.isCall || lane.isStep || this.tasks.size === 1);
    const shown = lanes.length > MOST ? [lanes[0], ...lanes.slice(1 - MOST)] : lanes;
    const kept = new Set(shown.map((lane) => this.drawLane(lane, chosen)));
    for (const item of [...this.element.children]) if (!kept.has(item)) item.remove();
    for (const item of kept) if (!item.parentNode) this.element.append(item);
    this.element.dataset.hidden = lanes.length - shown.length;
  }

  /** A lane keeps its button, which may have the focus. */
  drawLane(lane, chosen) {
    lane.item ??= h("li", {}, h(lane.isCall ? "div.lane.call" : "button.lane", { onclick: () => this.choose(lane.taskId) }));
    const share = (time) => `${(100 * time) / (this.clock || 1)}%`;
    const bars = lane.spans.map(({ state, from, to = this.clock }) => {
      const bar = h(`span.${state}`);
      Object.assign(bar.style, { left: share(from), width: share(to - from) });
      return bar;
    });
    const outcome = lane.state === "completed" ? duration(lane.changed - lane.began) : lane.state;
    lane.item.firstChild.dataset.state = lane.state;
    if (!lane.isCall) lane.item.firstChild.ariaPressed = lane.taskId === chosen;
    lane.item.firstChild.replaceChildren(
      h("span.name", { title: lane.name }, lane.agent && lane.agent !== lane.name && h("b", {}, `${lane.agent} `), lane.name),
      h("span.track", {}, bars),
      h("span.outcome", {}, outcome),
    );
    return lane.item;
  }
}
