// Shows the view that the address names, keeps it fresh, and asks for a key when the gateway wants one.
//
// A view has `load(argument)`, which reads from the gateway, `show(loaded, argument)`, and `everyMs`.

import * as compare from "./compare.js";
import { byId, say } from "./dom.js";
import * as fleet from "./fleet.js";
import { Refusal, key, read } from "./gateway.js";
import * as requests from "./requests.js";
import * as usage from "./usage.js";

const VIEWS = { fleet, requests, compare, usage };
const RETRY_MS = 1000;

let timer;
let latestRound = 0;
let knowsCaller = false;

/** An address is `#/VIEW`, or `#/requests/ID`. */
function route() {
  const [, name, argument] = location.hash.split("/");
  return Object.hasOwn(VIEWS, name) ? { name, argument } : { name: "fleet" };
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const round = ++latestRound;
  const { name, argument } = route();
  const view = VIEWS[name];
  try {
    if (!knowsCaller) await showCaller();
    const loaded = await view.load(argument);
    if (round !== latestRound) return;
    showOnly(name);
    showTrouble(null);
    view.show(loaded, argument);
    timer = setTimeout(refresh, view.everyMs);
  } catch (error) {
    if (round !== latestRound) return;
    knowsCaller = false;
    if (error instanceof Refusal && error.status === 401) {
      askForKey();
    } else {
      showTrouble(`${error.message} The console keeps trying, and what it shows is out of date.`);
      timer = setTimeout(refresh, RETRY_MS);
    }
  }
}

async function showCaller() {
  const { caller } = await read("admin/backends");
  say(byId("caller"), caller.key && `${caller.key}${caller.admin ? ", admin" : ""}`);
  byId("forget-key").hidden = !caller.key;
  knowsCaller = true;
}

function showOnly(name) {
  for (const id of [...Object.keys(VIEWS), "sign-in"]) byId(id).hidden = id !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  document.title = `${byId(name).querySelector("h1").textContent} · Paceline`;
}

function showTrouble(text) {
  say(byId("trouble"), text);
  document.body.classList.toggle("stale", Boolean(text));
}

function askForKey() {
  byId("key-refused").hidden = !key.get();
  byId("caller").hidden = true;
  byId("forget-key").hidden = true;
  key.forget();
  showTrouble(null);
  showOnly("sign-in");
  byId("sign-in").elements.key.focus();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  key.set(event.target.elements.key.value.trim());
  location.reload(); // This leaves nothing on the page that another key was shown.
});
byId("forget-key").addEventListener("click", () => {
  key.forget();
  location.reload();
});
addEventListener("hashchange", refresh);
document.addEventListener("refresh", refresh); // A view sends this after the user has changed something.
document.addEventListener("visibilitychange", () => byId("sign-in").hidden && refresh());
refresh();
