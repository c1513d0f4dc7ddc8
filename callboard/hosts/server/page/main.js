// Signing in, the one stream that keeps the page up to date, and which view is shown.

import * as api from "./api.js";
import { $, onSubmit } from "./dom.js";
import * as inbox from "./inbox.js";
import { RunView } from "./run.js";
import * as runs from "./runs.js";

const rows = new Map();
let shown = null;

/** A row may come from a list or from the stream, in either order, and the later state wins. */
function takeRow(row, decided = {}) {
  const known = rows.get(row.id);
  const latest = known?.created === row.created && known.seq > row.seq ? known : row;
  rows.set(row.id, latest);
  inbox.update(latest, decided);
  runs.update(latest);
  if (shown?.id === row.id) shown.update(latest);
}

/** The first page of a list now, and a button for each further one. */
async function load(path, button, after) {
  const page = await api.get(after ? `${path}?${new URLSearchParams({ after })}` : path);
  page.runs.forEach((row) => takeRow(row));
  button.hidden = !page.next;
  button.onclick = () => load(path, button, page.next);
}

async function refresh() {
  const team = await api.get("team");
  $("#team").textContent = team.name;
  $("#caller").textContent = team.caller;
  inbox.setCaller(team);
  runs.setTeam(team);
  await load("inbox", $("#more-requests")); // First, so that the cards come oldest first.
  await load("runs", $("#more-runs"));
  await inbox.recheck();
  $("main").hidden = false;
  $("#offline").hidden = $("#sign-in").hidden = true;
  if (shown) shown.follow();
  else route();
}

function signIn() {
  const form = $("#sign-in");
  $("main").hidden = $("#offline").hidden = true;
  form.hidden = false;
  $(".error", form).textContent = api.token() ? "The server does not accept that token." : "";
  form.token.select();
  return new Promise((resolve) => addEventListener("token", resolve, { once: true }));
}

function useToken(token) {
  api.setToken(token.replace(/[^!-~]/g, "?")); // A header cannot hold other characters, and no token does.
  dispatchEvent(new Event("token"));
}

async function stayConnected() {
  for (let wait = 0; ; await api.pause(wait)) {
    try {
      let isFresh = false;
      for await (const change of api.stream("changes")) {
        if (change) takeRow(change.run, change.decided);
        else if (!isFresh) {
          await refresh();
          [isFresh, wait] = [true, 0];
        }
      }
    } catch (error) {
      if (error.status === 401) {
        await signIn();
        wait = 0;
        continue;
      }
      $("#offline").dataset.cause = error.status ? error.message : "";
    }
    $("#offline").hidden = false;
    wait = Math.min(wait + 500, 3000);
  }
}

function show(view) {
  document.body.dataset.view = view;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaPressed = tab.dataset.view === view;
}

function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("token")) {
    useToken(place.get("token"));
    history.replaceState(null, "", location.pathname); // The token stays out of the address bar and of bookmarks.
  }
  if ($("main").hidden) return;
  const id = place.get("run") ?? shown?.id ?? runs.newest();
  show(place.has("run") ? "run" : "inbox");
  if (id && id !== shown?.id) {
    shown?.close();
    shown = new RunView(id, $("#run"));
    if (rows.has(id)) shown.update(rows.get(id));
    runs.select(id);
  }
  if (place.has("run")) shown.focus();
}

onSubmit($("#sign-in"), () => useToken($("#sign-in").token.value.trim()));
for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => show(tab.dataset.view);
addEventListener("hashchange", route);
addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && route());
route();
stayConnected();
