// The Compare view: one prompt, streamed from several targets side by side. The times are those that the browser sees.

import { byId, draw, element, figure, muted, refreshNow, say } from "./dom.js";
import { count, duration, rate } from "./format.js";
import { call, events, read } from "./gateway.js";

const MAX_TARGETS = 4; // A browser opens six connections to a host. A further stream would wait, and seem slow.

const form = byId("question");
let running = new AbortController();

export const everyMs = 5000;

export function load() {
  return read("admin/backends");
}

export function show(status) {
  const targets = status.backends.flatMap((backend) => backend.targets);
  targets.sort((one, other) => one.name.localeCompare(other.name));
  const chosen = new FormData(form).getAll("target");
  const search = byId("compare-search").value.trim().toLowerCase();
  const isShown = ({ name }) => chosen.includes(name) || name.toLowerCase().includes(search);
  const choices = targets.map((target) => choice(target, !isShown(target)));
  draw(byId("compare-targets"), choices.length ? choices : muted("The gateway has no targets."));
}

function choice(target, hidden) {
  const box = element("input", { type: "checkbox", name: "target", value: target.name });
  return element("label", { "data-key": target.name, hidden }, box, target.name, !target.up && muted("not up"));
}

async function send() {
  const fields = new FormData(form);
  const targets = fields.getAll("target");
  const isValid = targets.length > 0 && targets.length <= MAX_TARGETS;
  say(byId("compare-notice"), !isValid && `Choose from 1 to ${MAX_TARGETS} targets.`);
  if (!isValid) return;

  running.abort();
  const controller = new AbortController();
  running = controller;
  const body = {
    messages: [{ role: "user", content: await contentOf(fields.get("prompt"), fields.get("picture")) }],
    max_tokens: Number(fields.get("max_tokens")),
    stream: true,
    stream_options: { include_usage: true },
  };
  const replies = targets.map((target) => new Reply(target));
  byId("replies").replaceChildren(...replies.map((reply) => reply.card));
  byId("stop-replies").hidden = false;
  await Promise.all(replies.map((reply) => reply.stream(body, controller.signal)));
  if (running === controller) byId("stop-replies").hidden = true;
}

async function contentOf(text, picture) {
  if (!picture.size) return text;
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(picture);
  });
  return [
    { type: "image_url", image_url: { url } },
    { type: "text", text },
  ];
}

/** One target's reply, and the card that shows it. */
class Reply {
  #figures = element("dl", { class: "figures" });
  #reasoning = element("span", { class: "muted" });
  #answer = element("span");
  #status = element("p", { class: "note" }, muted("Waiting…"));
  #sentAt = null;
  #firstAt = null;
  #lastAt = null;
  #tokens = 0; // Until the engine's usage comes, each chunk counts as one.

  constructor(target) {
    this.target = target;
    const text = element("p", { class: "text" }, this.#reasoning, this.#answer);
    this.card = element(
      "article",
      { class: "card", "aria-label": target },
      element("h2", {}, target),
      this.#figures,
      this.#status,
      text,
    );
    this.#drawFigures();
  }

  async stream(body, signal) {
    this.#sentAt = performance.now();
    try {
      const headers = { "content-type": "application/json" };
      const options = { method: "POST", headers, body: JSON.stringify({ ...body, model: this.target }), signal };
      const response = await call("v1/chat/completions", options);
      draw(
        this.#status,
        element("a", { href: `#/requests/${response.headers.get("x-request-id")}` }, "Where the time went"),
      );
      for await (const chunk of events(response)) this.#take(chunk);
    } catch (error) {
      draw(this.#status, signal.aborted ? muted("Stopped.") : element("span", { class: "bad" }, error.message));
    }
  }

  #take(chunk) {
    if (chunk.error) throw new Error(chunk.error.message);
    const delta = chunk.choices?.[0]?.delta ?? {};
    const reasoning = delta.reasoning_content ?? delta.reasoning;
    if (reasoning) this.#reasoning.append(reasoning);
    if (delta.content) this.#answer.append(delta.content);
    if (reasoning || delta.content) {
      this.#lastAt = performance.now();
      this.#firstAt ??= this.#lastAt;
      this.#tokens += 1;
    }
    this.#tokens = chunk.usage?.completion_tokens ?? this.#tokens;
    this.#drawFigures();
  }

  #drawFigures() {
    const decodeSeconds = (this.#lastAt - this.#firstAt) / 1000;
    draw(
      this.#figures,
      figure("First token", duration(this.#firstAt === null ? null : (this.#firstAt - this.#sentAt) / 1000)),
      figure("Tokens a second", rate(decodeSeconds > 0 ? (this.#tokens - 1) / decodeSeconds : null)),
      figure("Tokens", count(this.#tokens)),
    );
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  send().catch((error) => say(byId("compare-notice"), error.message));
});
byId("compare-search").addEventListener("input", refreshNow);
byId("stop-replies").addEventListener("click", () => running.abort());
