// Finds the raster of a result that a measurement takes its heights from, and its units.

import { get, packRoute } from "./api.js";
import { openRaster } from "./raster.js";
import { unitsOf } from "./units.js";

/** @typedef {import("./raster.js").OpenRaster} OpenRaster */

/**
 * @typedef {object} Heights
 * @property {import("./units.js").Units} units
 * @property {{key: string, raster: OpenRaster}} [model] A result may have no heights.
 * @property {OpenRaster} [sources] Says which of the surface's heights were filled in.
 */

const SURFACES = ["odm_dem/dsm.tif", "dsm.tif"];
/** OpenDroneMap does not name their unit. */
const DRONE_MODELS = ["odm_dem/dsm.tif", "odm_dem/dtm.tif"];
const SOURCES = "odm_dem/source.tif";
/** Only a terrain job has it. A drone's map has the unit of its heights. */
const REPORT = "report.json";

/**
 * Gives a function from the shown layer to its heights.
 * @param {string} pack
 * @param {string[]} keys All of the result's.
 * @param {AbortSignal} signal
 * @returns {(key: string, raster: OpenRaster) => Promise<Heights>}
 */
export function heightFinder(pack, keys, signal) {
  /**
   * Loads when first asked, and again only after a failure.
   * @template T
   * @param {string | undefined} key
   * @param {(key: string) => Promise<T>} load
   */
  const lazily = (key, load) => {
    /** @type {T | undefined} */
    let kept;
    return async () => (key && keys.includes(key) ? (kept ??= await load(key)) : undefined);
  };
  const surfaceKey = SURFACES.find((key) => keys.includes(key));
  const surface = lazily(surfaceKey, async (key) => ({ key, raster: await openRaster(pack, key, signal) }));
  const sources = lazily(SOURCES, (key) => openRaster(pack, key, signal));
  const unit = lazily(REPORT, async (key) => String((await get(packRoute(pack, "record", { key }), signal)).unit));
  return async (key, raster) => {
    const hasHeights = key !== SOURCES && (raster.height_unit !== null || DRONE_MODELS.includes(key));
    const model = hasHeights ? { key, raster } : await surface();
    const across = (await unit()) ?? model?.raster.height_unit ?? "metre";
    return {
      units: unitsOf(across, model?.raster.height_unit ?? across),
      model,
      sources: model?.key === surfaceKey ? await sources() : undefined,
    };
  };
}
