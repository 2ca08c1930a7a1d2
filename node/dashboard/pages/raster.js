// Fetches a raster's tiles, and keeps the latest.

import { call, get, packRoute } from "./api.js";
import { usualRange } from "./relief.js";

const KEPT_TILES = 48;

/**
 * @param {string} pack
 * @param {string} key
 * @param {AbortSignal} signal
 */
export async function openRaster(pack, key, signal) {
  /** @type {Raster} */
  const raster = await get(packRoute(pack, "raster", { key }), signal);
  /** @type {Map<string, Promise<ArrayBuffer>>} The oldest comes first. */
  const tiles = new Map();
  /** @type {(level: number, column: number, row: number) => Promise<ArrayBuffer>} */
  const tile = (level, column, row) => {
    const route = packRoute(pack, "raster/tile", { key, level: `${level}`, column: `${column}`, row: `${row}` });
    const bytes = tiles.get(route) ?? call(route, { signal }).then((response) => response.arrayBuffer());
    bytes.catch(() => tiles.delete(route));
    tiles.set(route, bytes);
    if (tiles.size > KEPT_TILES) tiles.delete([...tiles.keys()][0]);
    return bytes;
  };
  const coarsest = raster.levels.length - 1;
  const range = usualRange(raster.has_numbers ? new Float32Array(await tile(coarsest, 0, 0)) : new Float32Array());
  return { ...raster, tile, coarsest, range };
}

/** @typedef {Awaited<ReturnType<typeof openRaster>>} OpenRaster */
