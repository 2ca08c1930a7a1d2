// Calls the node's HTTP API, and tells the user what goes wrong.

const REFRESH_MS = 1500;
const PATIENCE_MS = 5000;
const ACTION = Symbol("what the user last did");

export class SignedOut extends Error {}

/**
 * @param {string} route
 * @param {RequestInit} [options]
 */
export async function call(route, options = {}) {
  const response = await fetch(`v1/${route}`, { ...options, headers: { "mesh-page": "1", ...options.headers } }).catch(
    (error) =>
      Promise.reject(options.signal?.aborted ? error : new Error("the node does not answer: is meshd running?")),
  );
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const cause = isJson ? (await response.json()).error : await response.text();
  throw response.status === 401 ? new SignedOut(cause) : new Error(cause);
}

/**
 * @param {string} route
 * @param {AbortSignal} signal
 */
export async function get(route, signal) {
  return (await call(route, { signal })).json();
}

/**
 * @param {string} pack
 * @param {string} route
 * @param {Record<string, string>} query
 */
export function packRoute(pack, route, query) {
  return `packs/${encodeURIComponent(pack)}/${route}?${new URLSearchParams(query)}`;
}

/**
 * @param {string} pack
 * @param {string} key
 */
export function recordUrl(pack, key) {
  return `v1/${packRoute(pack, "record", { key })}`;
}

/**
 * The whole lines among a record's first bytes, and a remark if it has more.
 * @param {string} pack
 * @param {string} key
 * @param {number} maxBytes
 * @param {AbortSignal} signal
 */
export async function readLines(pack, key, maxBytes, signal) {
  /** @type {RecordPage} */
  const { records } = await get(packRoute(pack, "records", { prefix: key, limit: "1" }), signal);
  const size = records[0]?.key === key ? records[0].size : 0;
  if (size === 0) return { lines: [], remark: "" };
  const headers = { range: `bytes=0-${Math.min(size, maxBytes) - 1}` };
  const lines = (await (await call(packRoute(pack, "record", { key }), { headers, signal })).text()).split("\n");
  if (lines.length > 1 && (size > maxBytes || lines.at(-1) === "")) lines.pop();
  return { lines, remark: size > maxBytes ? `This is only the start of ${key}. Files has all of it.` : "" };
}

/**
 * Raises the cause if a record cannot be fetched. An image or a download that fails gives none.
 * @param {string} pack
 * @param {string} key
 */
export async function probe(pack, key) {
  const stop = new AbortController();
  const response = await call(packRoute(pack, "record", { key }), { signal: stop.signal });
  await response.body
    ?.getReader()
    .read()
    .catch(() => Promise.reject(new Error(`the node cannot read ${key}: meshctl verify tells what is missing`)));
  stop.abort();
}

/** @type {Map<unknown, string>} What the banner says, by who complained. */
const troubles = new Map();

/**
 * @param {unknown} source
 * @param {unknown} error Nothing takes the source's complaint back.
 */
function report(source, error) {
  if (error instanceof SignedOut) return void dispatchEvent(new Event("signed-out"));
  if (error instanceof Error && error.name !== "AbortError") troubles.set(source, error.message);
  else troubles.delete(source);
  const [banner, text] = [document.querySelector("#trouble"), [...new Set(troubles.values())].join("\n")];
  if (banner && banner.textContent !== text) banner.textContent = text;
  const isStale = [...troubles.keys()].some((key) => key !== ACTION);
  document.querySelector("main")?.classList.toggle("stale", isStale);
}

/** @param {unknown} error Of something that the user did. It shows until they do something else. */
export function complain(error) {
  report(ACTION, error);
}

/**
 * Gives the response, or nothing if the user has been told why not.
 * @param {string} route
 */
export async function act(route) {
  const response = await call(route, { method: "POST" }).catch(complain);
  dispatchEvent(new Event("acted"));
  return response;
}

/**
 * Runs `refresh` now, and again until the user leaves the page or it returns false.
 * @param {AbortSignal} signal
 * @param {() => Promise<boolean | void>} refresh
 */
export async function live(signal, refresh) {
  const fail = (/** @type {unknown} */ error) => report(refresh, signal.aborted ? null : error);
  signal.addEventListener("abort", fail);
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    // A frozen node leaves a call open, and would leave its last figures looking new.
    const watch = setTimeout(fail, PATIENCE_MS, new Error("the node has not answered, so this page is out of date"));
    try {
      const goesOn = (document.hidden && !isFirst) || (await refresh()) !== false;
      fail(null);
      if (!goesOn) return;
    } catch (error) {
      fail(error);
    } finally {
      clearTimeout(watch);
    }
    const pause = new AbortController();
    await new Promise((wake) => {
      setTimeout(wake, REFRESH_MS);
      addEventListener("acted", wake, { signal: pause.signal });
    });
    pause.abort();
  }
}
