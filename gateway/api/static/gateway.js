// Calls the gateway's public routes. Paths are relative, so the console also works under a proxy's prefix.

const KEY_ITEM = "paceline-key";
const READ_TIMEOUT_MS = 10_000;

/** The gateway has answered with an error. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const key = {
  get: () => sessionStorage.getItem(KEY_ITEM),
  set: (value) => sessionStorage.setItem(KEY_ITEM, value),
  forget: () => sessionStorage.removeItem(KEY_ITEM),
};

/** Returns the response if it is a success. The options are those of `fetch`. */
export async function call(path, options = {}) {
  const headers = key.get() ? { authorization: `Bearer ${key.get()}` } : {};
  const request = { cache: "no-store", ...options, headers: { ...headers, ...options.headers } };
  const response = await fetch(path, request).catch(noAnswer);
  if (response.ok) return response;
  const { error } = await response.json().catch(noAnswer); // What a proxy says of an absent gateway is not JSON.
  throw new Refusal(response.status, error.message);
}

function noAnswer() {
  throw new Error("The gateway does not answer.");
}

/** Returns a route's JSON. Empty parameters are left out. */
export async function read(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await call(`${path}?${query}`, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
  return response.json();
}

/** Yields the JSON of each event in a streamed response. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}
