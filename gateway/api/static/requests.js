// The Requests view: open and recent requests, beside the one that the address names.

import { byId, draw, element, empty, meter, refreshNow, row, table } from "./dom.js";
import { explanation, outcomeBadge } from "./explanation.js";
import { MISSING, count, duration, timeOfDay } from "./format.js";
import { Refusal, read } from "./gateway.js";

const LISTED = 100;

const COLUMNS = [
  { title: "Arrived", cell: (request) => element("a", { href: `#/requests/${request.id}` }, timeOfDay(request.time)) },
  { title: "Target", cell: targetOf, class: "name" },
  { title: "Key", cell: (request) => request.key ?? MISSING, class: "wide extra" },
  { title: "Outcome", cell: outcomeBadge },
  { title: "Prompt", cell: (request) => count(request.prompt_tokens), class: "number wide extra" },
  { title: "Output", cell: (request) => count(request.output_tokens), class: "number wide extra" },
  { title: "First token", cell: (request) => duration(request.ttft_s), class: "number wide" },
  { title: "Time", cell: (request) => duration(request.e2e_s), class: "number" },
  { title: "", cell: (request) => meter(request.shareOfLongest), class: "wide extra" },
];

const filter = byId("request-filter");
let chosen = null; // The gateway forgets a request in time, so one that has finished is not asked for again.
let listed = { requests: [], query: null };

export const everyMs = 1000;

export async function load(id) {
  const parameters = { ...Object.fromEntries(new FormData(filter)), limit: LISTED };
  const [{ requests }, request] = await Promise.all([read("admin/requests", parameters), id ? loadOne(id) : null]);
  return { requests, request, query: JSON.stringify(parameters) };
}

export function show({ requests, request, query }) {
  const isHeld = query === listed.query && byId("request-list").querySelector("tbody:hover, a:focus-visible");
  if (!isHeld) listed = { requests, query };
  draw(byId("request-list"), listed.requests.length ? list(listed.requests, request?.id) : nothingListed());

  const panel = byId("request");
  const isNewlyChosen = request && request.id !== chosen?.id;
  chosen = request;
  panel.hidden = !request;
  draw(panel, request && explanation(request));
  if (isNewlyChosen) panel.focus({ preventScroll: panel.getBoundingClientRect().top >= 0 });
}

async function loadOne(id) {
  if (chosen?.id === id && chosen.outcome !== "open") return chosen;
  try {
    return await read(`admin/requests/${id}`);
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) return { id, missing: error.message };
    throw error;
  }
}

function list(requests, chosenId) {
  const longest = Math.max(...requests.map((request) => request.e2e_s));
  const rows = requests.map((request) =>
    row(
      COLUMNS,
      { ...request, shareOfLongest: request.e2e_s / longest },
      { "aria-current": request.id === chosenId && "true" },
    ),
  );
  const note = `The list shows the newest ${LISTED} that match, and stands still while you point at it.`;
  return [table(COLUMNS, element("tbody", {}, rows)), element("p", { class: "muted note" }, note)];
}

function nothingListed() {
  const isFiltered = [...new FormData(filter).values()].some(Boolean);
  return empty(isFiltered ? "No request matches." : "No requests yet. Each one shows here as soon as it arrives.");
}

function targetOf({ model, variant, backend }) {
  if (!backend) return model ?? MISSING;
  return [model, element("span", {}, `:${variant}`, element("wbr"), `@${backend}`)];
}

filter.addEventListener("input", refreshNow);
filter.addEventListener("submit", (event) => event.preventDefault());
byId("request-list").addEventListener("click", (event) => {
  const link = event.target.closest("tr")?.querySelector("a");
  if (link && link !== event.target) link.click();
});
byId("request").addEventListener("keydown", (event) => {
  if (event.key === "Escape") location.hash = "#/requests";
});
