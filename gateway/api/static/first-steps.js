// What to do with a gateway that has had no traffic, with lines to copy.

import { byId, element } from "./dom.js";

/** `model` is one that can serve, if there is any. */
export function firstSteps(model, needsKey) {
  const advice = model
    ? [
        "Point a client here, or try ",
        element("a", { href: "#/compare" }, "Compare"),
        ". Speeds are learned from the first replies.",
      ]
    : "No target can serve yet. Each is used as soon as it is up, and its row says what is wrong.";
  const snippets = model ? Object.entries(linesFor(model, needsKey)) : [];
  return element(
    "div",
    { class: "card first-steps" },
    element("h2", {}, "No requests yet"),
    element("p", { class: "muted" }, advice),
    snippets.map(([client, lines]) => snippet(client, lines)),
  );
}

function linesFor(model, needsKey) {
  const root = new URL(".", location).href.replace(/\/$/, "");
  const key = needsKey ? '"$PACELINE_API_KEY"' : "none";
  const body = JSON.stringify({ model, messages: [{ role: "user", content: "Hello" }], max_tokens: 32 });
  const authorization = needsKey ? ' -H "Authorization: Bearer $PACELINE_API_KEY"' : "";
  return {
    curl: `curl ${quoted(`${root}/v1/chat/completions`)}${authorization} \\\n  -H 'Content-Type: application/json' \\\n  -d ${quoted(body)}`,
    "OpenAI SDKs": `export OPENAI_BASE_URL=${quoted(`${root}/v1`)} OPENAI_API_KEY=${key}`,
    "Claude Code": `ANTHROPIC_BASE_URL=${quoted(root)} ANTHROPIC_AUTH_TOKEN=${key} claude --model ${quoted(model)}`,
  };
}

/** An engine chooses its models' names, and a shell must not run them. */
function quoted(word) {
  return /^[\w.:/@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function snippet(client, lines) {
  const copy = element("button", { "data-copy": true, "aria-label": `Copy for ${client}` }, "Copy");
  return element("div", { class: "snippet" }, element("h3", {}, client), element("pre", {}, lines), copy);
}

byId("fleet-body").addEventListener("click", (event) => {
  if (!event.target.hasAttribute("data-copy")) return;
  const lines = event.target.previousElementSibling;
  getSelection().selectAllChildren(lines);
  navigator.clipboard?.writeText(lines.textContent); // Over plain HTTP there is none, and the selection has to do.
});
