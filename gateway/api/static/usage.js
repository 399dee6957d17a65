// The Usage view: requests and tokens by day, key and model.

import { byId, draw, element, empty, figure, meter, refreshNow, row, say, table } from "./dom.js";
import { MISSING, count, sum } from "./format.js";
import { call, read } from "./gateway.js";

const MAX_ROWS = 500;
const GROUP_TITLES = { day: "Day (UTC)", key: "Key", model: "Model" };
const COUNT_TITLES = { requests: "Requests", prompt_tokens: "Prompt tokens", output_tokens: "Output tokens" };

const filter = byId("usage-filter");

export const everyMs = 10_000;

export function load() {
  return read("admin/usage", { days: filter.elements.days.value });
}

export function show({ usage, problem }) {
  const total = totalOf(usage);
  const figures = Object.entries(COUNT_TITLES).map(([field, title]) => figure(title, count(total[field])));
  draw(
    byId("usage-body"),
    problem && element("p", { class: "notice bad" }, problem),
    element("dl", { class: "card figures" }, figures),
    usage.length ? usageTable(usage, filter.elements.by.value.split(" ")) : empty("No requests in this period."),
  );
}

function totalOf(rows) {
  return Object.fromEntries(Object.keys(COUNT_TITLES).map((field) => [field, sum(rows, (one) => one[field])]));
}

function tokensOf(total) {
  return total.prompt_tokens + total.output_tokens;
}

/** The newest day comes first, and within it the largest use. */
function usageTable(usage, fields) {
  const groups = Map.groupBy(usage, (one) => JSON.stringify(fields.map((field) => one[field])));
  const totals = [...groups.values()].map((rows) => ({ ...rows[0], ...totalOf(rows) }));
  totals.sort((one, other) => tokensOf(other) - tokensOf(one));
  const mostTokens = Math.max(1, tokensOf(totals[0]));
  if (fields.includes("day")) totals.sort((one, other) => other.day.localeCompare(one.day));

  const columns = [
    ...fields.map((field) => ({ title: GROUP_TITLES[field], cell: (total) => total[field] ?? MISSING })),
    ...Object.entries(COUNT_TITLES).map(([field, title]) => ({
      title,
      cell: (total) => count(total[field]),
      class: "number",
    })),
    { title: "All tokens", cell: (total) => meter(tokensOf(total) / mostTokens), class: "share wide" },
  ];
  const note = `These are the first ${MAX_ROWS} of ${count(totals.length)} rows. The CSV file has all.`;
  return [
    table(
      columns,
      element(
        "tbody",
        {},
        totals.slice(0, MAX_ROWS).map((total) => row(columns, total)),
      ),
    ),
    totals.length > MAX_ROWS && element("p", { class: "muted note" }, note),
  ];
}

/** A plain link could not send the key. */
async function download() {
  const response = await call(`admin/usage?format=csv&days=${filter.elements.days.value}`);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: "paceline-usage.csv" }).click();
  URL.revokeObjectURL(href);
}

filter.addEventListener("input", refreshNow);
filter.addEventListener("submit", (event) => {
  event.preventDefault();
  download().catch((error) => say(byId("trouble"), error.message));
});
