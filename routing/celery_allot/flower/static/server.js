// Talks to Flower.

import { patchById } from "./patch.js";

// From the origin, because fetch refuses an address that has a password in it.
const BASE = location.origin + document.getElementById("allot").dataset.base;
const SLOW_MS = 5000;
const GIVE_UP_MS = 60000;

async function call(path, options = {}) {
  let response, text;
  try {
    const signal = AbortSignal.timeout(GIVE_UP_MS);
    response = await fetch(`${BASE}/${path}`, { redirect: "manual", signal, ...options });
    text = await response.text();
  } catch {
    throw new Error("Flower does not answer.");
  }
  if (response.ok) return text;
  if (response.type === "opaqueredirect" || response.status === 401) {
    throw new Error("You are no longer logged in. Reload the page.");
  }
  const readable = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new Error(readable ? text : `Flower answered with error ${response.status}.`);
}

export function change(action, fields) {
  const token = document.cookie.match(/(?:^|;\s*)_xsrf=([^;]+)/)?.[1] ?? "";
  const headers = { "X-XSRFToken": decodeURIComponent(token) };
  return call(action, { method: "POST", headers, body: new URLSearchParams(fields) });
}

/** A part of the page. `query` gives its arguments, or null while it is not shown. */
export class Part {
  problem = null;
  #latest = 0;
  #busy = false;
  #restUntil = 0;

  constructor(path, query, changed) {
    Object.assign(this, { path, query, changed });
  }

  /** Loads it, unless the answer to the last request is still to come, or it is resting. */
  poll() {
    if (!this.#busy && performance.now() >= this.#restUntil) this.load();
  }

  /** Loads it now. An answer to an earlier request is ignored. */
  async load() {
    const turn = ++this.#latest;
    const query = this.query();
    const report = (problem) => {
      if (turn !== this.#latest) return;
      this.problem = problem;
      this.changed();
    };
    this.#busy = query !== null;
    if (!this.#busy) return report(null);
    const slow = setTimeout(() => report(this.problem ?? "The ledger is slow to answer."), SLOW_MS);
    try {
      const html = await call(`${this.path}?${new URLSearchParams(query)}`);
      if (turn === this.#latest) this.#show(html);
      report(null);
    } catch (error) {
      report(error.message);
    } finally {
      clearTimeout(slow);
      if (turn === this.#latest) this.#busy = false;
    }
  }

  /** A part that is slow to draw, such as thousands of bars, takes a tenth of the time at most. */
  #show(html) {
    const began = performance.now();
    patchById(html);
    document.body.getBoundingClientRect(); // lays it out now, so that this is counted too
    this.#restUntil = began + 10 * (performance.now() - began);
  }
}
