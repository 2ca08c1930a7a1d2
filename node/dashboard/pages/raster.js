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

/**
 * Between a layer's map and its raster's coordinates, which all layers share.
 * @param {L.Map} map
 * @param {OpenRaster} raster
 */
export function projection(map, { corner, pixel, coarsest }) {
  return {
    /** @type {(place: L.LatLng) => Point} */
    toPoint(place) {
      const { x, y } = map.project(place, coarsest);
      return [corner[0] + x * pixel[0], corner[1] - y * pixel[1]];
    },
    /** @type {(point: Point) => L.LatLng} */
    toPlace: ([east, north]) =>
      map.unproject([(east - corner[0]) / pixel[0], (corner[1] - north) / pixel[1]], coarsest),
    /** What a pixel of the screen covers. */
    screenPixel: () => pixel[0] * 2 ** (coarsest - map.getZoom()),
    /** @type {(screenPixel: number) => number} */
    zoomFor: (screenPixel) => coarsest - Math.log2(screenPixel / pixel[0]),
  };
}

/** @typedef {Awaited<ReturnType<typeof openRaster>>} OpenRaster */
