// The Fleet view: each model's targets, and what an admin can do to their backends.

import { badge, byId, draw, element, empty, figure, meter, muted, refreshNow, row, say, table } from "./dom.js";
import { firstSteps } from "./first-steps.js";
import { count, duration, rate, sum } from "./format.js";
import { call, read } from "./gateway.js";

const TONES = {
  up: "good",
  starting: "busy",
  draining: "busy",
  paused: "warn",
  drained: "warn",
  failing: "bad",
  down: "bad",
};

const ACTIONS = {
  Drain: { method: "POST", path: "drain", begun: "Draining", done: "takes no new requests" },
  Resume: { method: "DELETE", path: "drain", begun: "Resuming", done: "is back in service" },
  Start: { method: "POST", path: "start", begun: "Starting", done: "is running" },
  Stop: { method: "POST", path: "stop", begun: "Stopping", done: "has stopped" },
};

const COLUMNS = [
  { title: "Target", cell: nameCell, class: "target" },
  { title: "State", cell: stateCell },
  { title: "Load", cell: loadCell, class: "load" },
  { title: "Prefill tok/s", cell: ({ target }) => rate(target?.speed?.prefill_tokens_per_s), class: "number wide" },
  { title: "Decode tok/s", cell: ({ target }) => rate(target?.speed?.decode_tokens_per_s), class: "number" },
  { title: "First token, p50", cell: ({ target }) => duration(target?.latency?.ttft_p50_s), class: "number wide" },
  { title: "Whole reply, p50", cell: ({ target }) => duration(target?.latency?.e2e_p50_s), class: "number wide" },
];
const ADMIN_COLUMNS = [...COLUMNS, { title: "Backend", cell: actionsCell, class: "actions" }];

export const everyMs = 1000;

export function load() {
  return read("admin/backends");
}

export function show(status) {
  const entries = status.backends.flatMap(entriesOf);
  const search = byId("fleet-search").value.trim().toLowerCase();
  const shown = entries.filter((entry) => searchable(entry).includes(search));
  const hasHadTraffic = status.backends.some((backend) => Object.values(backend.requests).some(Boolean));
  byId("reload").hidden = !status.caller.admin;
  draw(
    byId("fleet-body"),
    totals(status, entries),
    shown.length ? targetTable(status, shown) : empty("No target matches."),
    status.state_problem && element("p", { class: "notice bad" }, `Saved speeds and usage: ${status.state_problem}`),
    !hasHadTraffic && firstSteps(entries.find(({ target }) => target?.up)?.target, status.caller.key),
  );
}

/** An entry makes a row: a target on its backend, or a backend that has no target. */
function entriesOf(backend) {
  return backend.targets.length ? backend.targets.map((target) => ({ backend, target })) : [{ backend }];
}

function searchable(entry) {
  return `${entry.target?.name ?? entry.backend.name} ${entry.backend.kind} ${stateOf(entry)}`.toLowerCase();
}

function stateOf({ backend, target }) {
  if (backend.state === "drained") return "drained";
  if (backend.lifecycle?.phase === "draining") return "draining";
  if (backend.up && target?.up === false) return "down";
  return target?.cold && backend.state === "up" ? "cold" : backend.state;
}

function totals(status, entries) {
  const targets = entries.map((entry) => entry.target).filter(Boolean);
  return element(
    "dl",
    { class: "card figures" },
    figure("Targets that can serve", `${count(sum(targets, (target) => target.up))} of ${count(targets.length)}`),
    figure("Running", count(sum(status.backends, (backend) => backend.inflight))),
    figure("Queued", count(status.queued)),
    figure("Policy", status.policy),
  );
}

function targetTable(status, entries) {
  const columns = status.caller.admin ? ADMIN_COLUMNS : COLUMNS;
  const bodies = [...Map.groupBy(entries, (entry) => entry.target?.model)].map(([model, ofModel]) => {
    const queued = status.queued_by_model[model];
    const title = [model ?? "Backends without a model", queued > 0 && badge(`${count(queued)} queued`, "warn")];
    return element(
      "tbody",
      {},
      element("tr", {}, element("th", { scope: "rowgroup", colspan: columns.length }, title)),
      ofModel.map((entry) => row(columns, entry, { "data-key": entry.target?.name ?? entry.backend.name })),
    );
  });
  return table(columns, bodies);
}

function nameCell({ backend, target }) {
  const details = [target?.variant, backend.kind, backend.role === "overflow" && "overflow"].filter(Boolean);
  return [element("strong", { title: target?.name }, backend.name), " ", muted(details.join(" · "))];
}

function stateCell(entry) {
  const state = stateOf(entry);
  const reason = reasonFor(state, entry);
  return element(
    "div",
    { class: "state" },
    badge(state, TONES[state] ?? "idle"),
    reason && element("span", { class: "reason" }, reason),
  );
}

function reasonFor(state, { backend, target }) {
  const usual = {
    drained: "It takes no new requests.",
    draining: "It stops when its open requests have ended.",
    stopped: "The next request starts it.",
    cold: "The next request loads the model.",
    paused: "The engine has asked for a pause.",
  };
  return usual[state] ?? (target ? target.problem : backend.problem);
}

/** A limit belongs to the backend, so its load counts the requests of all its models. */
function loadCell({ backend }) {
  if (!backend.limit) return [meter(0), count(backend.inflight)];
  return [meter(backend.inflight / backend.limit), `${count(backend.inflight)} / ${count(backend.limit)}`];
}

function actionsCell({ backend }) {
  const power = backend.lifecycle && (backend.lifecycle.phase === "stopped" ? "Start" : "Stop");
  const actions = [power, backend.state === "drained" ? "Resume" : "Drain"].filter(Boolean);
  return actions.map((action) =>
    element(
      "button",
      { "data-action": action, "data-backend": backend.name, "aria-label": `${action} ${backend.name}` },
      action,
    ),
  );
}

async function perform(method, path, begun, done) {
  const notice = byId("fleet-notice");
  notice.classList.remove("bad");
  say(notice, begun);
  try {
    await call(path, { method });
    say(notice, done);
  } catch (error) {
    notice.classList.add("bad");
    say(notice, error.message);
  }
  refreshNow();
}

byId("fleet-body").addEventListener("click", (event) => {
  const { action, backend } = event.target.dataset;
  if (!action) return;
  const { method, path, begun, done } = ACTIONS[action];
  perform(
    method,
    `admin/backends/${encodeURIComponent(backend)}/${path}`,
    `${begun} ${backend}…`,
    `${backend} ${done}.`,
  );
});
byId("reload").addEventListener("click", () =>
  perform("POST", "admin/reload", "Reloading…", "The config was reloaded."),
);
byId("fleet-search").addEventListener("input", refreshNow);
