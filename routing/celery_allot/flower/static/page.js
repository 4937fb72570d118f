// The Resources page: what is shown, and what clicks do. The server writes and escapes all HTML.

import { Part, change } from "./server.js";

const REFRESH_MS = 2000;
const TYPING_MS = 250;

const byId = (id) => document.getElementById(id);
const pause = byId("pause");
const whyDialog = byId("why-dialog");
const limitForm = byId("limit-form");
const shown = { page: 1, reason: "", cursors: [], task: null };

const hostQuery = () => ({ hosts: byId("host-search").value, page: shown.page });
const taskQuery = () => (shown.task === null ? null : { id: shown.task });
const waitingQuery = () => ({
  search: byId("task-search").value,
  reason: shown.reason,
  cursor: shown.cursors.at(-1) ?? "",
});

const overview = new Part("overview", hostQuery, showHealth);
const timeline = new Part("timeline", () => ({ ...hostQuery(), span: byId("span").value }), showHealth);
const waiting = new Part("waiting", waitingQuery, showHealth);
const why = new Part("why", taskQuery, () => warn(whyDialog, why.problem));
const taskArguments = new Part("arguments", taskQuery, () => {});
const refreshed = [overview, timeline, waiting, why];

const paused = () => pause.getAttribute("aria-pressed") === "true";

function warn(within, message) {
  const alert = within.querySelector(".alert-danger");
  alert.textContent = message ?? "";
  alert.hidden = !message;
}

function showHealth() {
  const problem = overview.problem ?? timeline.problem ?? waiting.problem;
  warn(byId("allot"), problem && `What is shown may be out of date. ${problem}`);
  byId("freshness").textContent = problem ? "Out of date" : paused() ? "Paused" : "Live";
  byId("dot").classList.toggle("status-dot-error", Boolean(problem));
  byId("dot").classList.toggle("status-dot-live", !problem && !paused());
}

function toast(message, kind) {
  const element = document.createElement("div");
  element.className = `toast border-0 p-3 text-break text-bg-${kind}`;
  element.setAttribute("role", kind === "danger" ? "alert" : "status");
  element.textContent = message;
  element.addEventListener("hidden.bs.toast", () => element.remove());
  byId("toast-container").append(element);
  new bootstrap.Toast(element, { delay: 8000 }).show();
}

async function apply(button, { action, ...fields }) {
  const dialog = button.closest("dialog");
  button.disabled = true;
  try {
    toast(await change(action, fields), "success");
    dialog?.close();
  } catch (error) {
    // The form stays open to be put right. An explanation is out of date by now.
    if (limitForm?.contains(button)) warn(limitForm, error.message);
    else {
      dialog?.close();
      toast(error.message, "danger");
    }
  }
  button.disabled = false;
  refreshed.forEach((part) => part.load());
}

function showHosts(page) {
  shown.page = page;
  overview.load();
  timeline.load();
}

function showWaiting(cursors) {
  shown.cursors = cursors;
  waiting.load();
}

function explain(id) {
  shown.task = id;
  for (const part of ["why", "arguments", "why-actions"]) byId(part).replaceChildren();
  const address = new URL(location.href);
  if (id === null) address.searchParams.delete("task");
  else address.searchParams.set("task", id);
  history.replaceState(null, "", address.search || address.pathname);
  if (id !== null && !whyDialog.open) whyDialog.showModal();
  why.load();
  taskArguments.load();
}

// An input drops line breaks, which a key may have, so a field that is not edited is sent as it came.
const asGiven = new Map();

function editLimit(values) {
  for (const input of limitForm.querySelectorAll("input")) {
    input.value = values[input.name] ?? "";
    asGiven.set(input, { typed: input.value, exact: values[input.name] ?? "" });
  }
  warn(limitForm, null);
  limitForm.closest("dialog").showModal();
  limitForm.elements[values.label ? "amount" : "label"].select();
}

limitForm?.addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = { action: event.submitter.value };
  for (const [input, { typed, exact }] of asGiven) {
    fields[input.name] = input.value === typed ? exact : input.value.trim();
  }
  apply(event.submitter, fields);
});

const clicks = {
  why: (value) => explain(JSON.parse(value).id),
  edit: (value) => editLimit(JSON.parse(value)),
  // The second half of a double click would land on whatever the first put under the pointer.
  change: (value, button, event) => event.detail < 2 && apply(button, JSON.parse(value)),
  page: (value) => showHosts(Number(value)),
  next: (value) => value !== shown.cursors.at(-1) && showWaiting([...shown.cursors, value]),
  back: () => showWaiting(shown.cursors.slice(0, -1)),
  close: (_, button) => button.closest("dialog").close(),
  reason: (value) => {
    shown.reason = JSON.parse(value).reason;
    byId("task-search").value = "";
    showWaiting([]);
    byId("finder").scrollIntoView();
  },
};

byId("allot").addEventListener("click", (event) => {
  for (const [name, handle] of Object.entries(clicks)) {
    const element = event.target.closest(`[data-${name}]`);
    if (element) return handle(element.dataset[name], element, event);
  }
});

function whenTyped(input, act) {
  let timer;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(act, TYPING_MS);
  });
}

function refresh() {
  if (!paused() && !document.hidden) refreshed.forEach((part) => part.poll());
}

whenTyped(byId("host-search"), () => showHosts(1));
whenTyped(byId("task-search"), () => showWaiting([]));
byId("span").addEventListener("change", () => timeline.load());
whyDialog.addEventListener("close", () => whyDialog.open || explain(null));
pause.addEventListener("click", () => {
  pause.setAttribute("aria-pressed", String(!paused()));
  showHealth();
  refresh();
});
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_MS);

[overview, timeline, waiting].forEach((part) => part.load());
const linked = new URLSearchParams(location.search).get("task");
if (linked) explain(linked);
