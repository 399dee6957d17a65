// What to do with a gateway that has had no traffic, with lines to copy.

import { byId, element } from "./dom.js";

const BUILTIN_INT8 = "builtin/smollm2-int8";

/** `target` is one that can serve, if there is any. */
export function firstSteps(target, needsKey) {
  const advice = target
    ? [
        "Point a client here, or try ",
        element("a", { href: "#/compare" }, "Compare"),
        ". Speeds are learned from the first replies.",
      ]
    : "No target can serve yet. Each is used as soon as it is up, and its row says what is wrong.";
  const snippets = target ? Object.entries(linesFor(target, needsKey)) : [];
  return element(
    "div",
    { class: "card first-steps" },
    element("h2", {}, "No requests yet"),
    element("p", { class: "muted" }, advice),
    snippets.map(([client, lines]) => snippet(client, lines)),
  );
}

function linesFor(target, needsKey) {
  // The built-in model's bare name could answer from its INT4 variant, which is visibly worse.
  const isBuiltin = target.checkpoint === BUILTIN_INT8;
  const model = isBuiltin ? `${target.model}:${target.variant}` : target.model;
  const root = new URL(".", location).href.replace(/\/$/, "");
  const key = needsKey ? '"$PACELINE_API_KEY"' : "none";
  const messages = [{ role: "user", content: "What is the capital of France?" }];
  const body = JSON.stringify({ model, messages, max_tokens: 32 });
  const authorization = needsKey ? ' -H "Authorization: Bearer $PACELINE_API_KEY"' : "";
  const lines = {
    curl: `curl ${quoted(`${root}/v1/chat/completions`)}${authorization} \\\n  -H 'Content-Type: application/json' \\\n  -d ${quoted(body)}`,
    "OpenAI SDKs": `export OPENAI_BASE_URL=${quoted(`${root}/v1`)} OPENAI_API_KEY=${key}`,
  };
  if (isBuiltin) return lines; // It is far too small for a coding agent.
  const claude = `ANTHROPIC_BASE_URL=${quoted(root)} ANTHROPIC_AUTH_TOKEN=${key} claude --model ${quoted(model)}`;
  return { ...lines, "Claude Code": claude };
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
