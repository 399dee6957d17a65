// One request: where its time went, what was adjusted, and why the other targets lost.

import { badge, element, figure, muted } from "./dom.js";
import { MISSING, count, duration, timeOfDay } from "./format.js";

const MIN_PART_S = 0.0005;
const MIN_PART_SHARE = 0.005; // A smaller part would not show in the bar.

const OUTCOMES = {
  open: ["open", "busy"],
  ok: ["served", "good"],
  backend_error: ["failed", "bad"],
  refused: ["refused", "warn"],
  client_error: ["bad request", "warn"],
  cancelled: ["client left", "idle"],
};

const PARTS = {
  receiving_s: "Receiving",
  gateway_s: "Gateway",
  key_wait_s: "Key's own limit",
  swap_wait_s: "Engine's turn",
  load_s: "Loading",
  outage_wait_s: "Engine away",
  queue_s: "Queue",
  failed_attempts_s: "Failed attempts",
  prefill_s: "Prefill",
  decode_s: "Decode",
  plain_reply_s: "Prefill and decode",
  slow_reader_s: "Slow reader",
};

export function outcomeBadge(request) {
  const isQueued = request.outcome === "open" && !request.backend && request.queue_s > 0;
  return isQueued ? badge("queued", "warn") : badge(...OUTCOMES[request.outcome]);
}

export function explanation(request) {
  const heading = element(
    "div",
    { class: "heading" },
    element("h2", {}, request.id),
    element("a", { href: "#/requests" }, "Close"),
  );
  if (request.missing) return [heading, element("p", {}, request.missing)];
  return [
    heading,
    element("p", { class: "summary" }, request.summary),
    breakdown(request),
    facts(request),
    section("Adjusted", Object.entries(request.adjustments)),
    section(
      "Failed attempts",
      request.failed_attempts.map(({ target, error }) => [target, error]),
    ),
    section("Why not the others", otherTargets(request)),
  ];
}

function breakdown(request) {
  const leastSeconds = Math.max(MIN_PART_S, MIN_PART_SHARE * request.e2e_s);
  const parts = Object.entries(request.breakdown).filter(([, seconds]) => seconds >= leastSeconds);
  const segments = parts.map(([part, seconds]) =>
    element("span", { class: part, style: { flexGrow: seconds * 1000 } }),
  );
  const legend = parts.map(([part, seconds]) =>
    element("li", {}, element("span", { class: `swatch ${part}` }), PARTS[part] ?? part, " ", muted(duration(seconds))),
  );
  return [
    element("div", { class: "breakdown", "aria-hidden": "true" }, segments),
    element("ul", { class: "legend" }, legend),
  ];
}

function facts(request) {
  return element(
    "dl",
    { class: "facts" },
    figure("Target", request.target ?? request.model ?? MISSING),
    figure("Outcome", outcomeBadge(request)),
    figure("Arrived", timeOfDay(request.time)),
    figure("Key", request.key ?? MISSING),
    figure("Prompt tokens", count(request.prompt_tokens)),
    figure("Cached tokens", count(request.cached_tokens)),
    figure("Output tokens", count(request.output_tokens)),
    figure("First token", duration(request.ttft_s)),
    figure("Whole time", duration(request.e2e_s)),
    figure("Predicted", duration(request.predicted?.e2e_s)),
  );
}

function otherTargets(request) {
  const others = [...request.candidates, ...request.excluded].filter((other) => other.reason);
  return others.map(({ target, reason }) => [target, reason]);
}

/** Each entry is a name and what there is to say of it. */
function section(title, entries) {
  const items = entries.map(([name, text]) => element("li", {}, element("strong", {}, name), " ", text));
  return items.length > 0 && [element("h3", {}, title), element("ul", { class: "reasons" }, items)];
}
