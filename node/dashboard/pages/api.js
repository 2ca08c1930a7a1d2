// Calls the node's HTTP API, and tells the user what goes wrong.

const REFRESH_MS = 1500;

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

/** @param {unknown} error Nothing clears the message. */
export function complain(error) {
  if (error instanceof SignedOut) dispatchEvent(new Event("signed-out"));
  else if (!(error instanceof DOMException && error.name === "AbortError")) {
    document.querySelector("#trouble")?.replaceChildren(error instanceof Error ? error.message : "");
  }
}

/** @param {string} route */
export function act(route) {
  return call(route, { method: "POST" }).then(() => dispatchEvent(new Event("acted")), complain);
}

/**
 * Runs `refresh` now, and again until the user leaves the page or it returns false.
 * @param {AbortSignal} signal
 * @param {() => Promise<boolean | void>} refresh
 */
export async function live(signal, refresh) {
  let hasFailed = false;
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    try {
      const goesOn = (document.hidden && !isFirst) || (await refresh()) !== false;
      if (hasFailed) complain(null);
      if (!goesOn) return;
      hasFailed = false;
    } catch (error) {
      hasFailed = true;
      complain(error);
    }
    const pause = new AbortController();
    await new Promise((wake) => {
      setTimeout(wake, REFRESH_MS);
      addEventListener("acted", wake, { signal: pause.signal });
    });
    pause.abort();
  }
}
