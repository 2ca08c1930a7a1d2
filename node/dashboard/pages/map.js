// A map of a result's rasters, in their own coordinates. It needs no base map from elsewhere.

import { complain, get, packRoute } from "./api.js";
import { el, section } from "./dom.js";
import { heightFinder } from "./heights.js";
import { legend, scaleBar } from "./legend.js";
import { measuringTool } from "./measure.js";
import { openRaster, projection } from "./raster.js";
import { shade } from "./relief.js";
import { unitSymbol } from "./units.js";

/** These come first, in this order. */
const FAVOURITES = ["odm_orthophoto/odm_orthophoto.tif", "odm_dem/dsm.tif", "dsm.tif", "dtm.tif"];
const CLOSEST_ZOOM = 5;

/** @typedef {import("./raster.js").OpenRaster} OpenRaster */

/**
 * At zoom 0 a pixel of the map is one of the coarsest level.
 * @param {OpenRaster} raster
 * @param {L.LatLngBounds} bounds
 */
function tileLayer(raster, bounds) {
  const side = raster.tile_side;
  /** @type {(place: L.Coords, done: L.DoneCallback) => HTMLElement} */
  const createTile = ({ x, y, z }, done) => {
    const [canvas, level] = [el("canvas", { width: side, height: side }), raster.coarsest - z];
    // An overview's size may have been rounded down.
    const exists = x * side < raster.levels[level][0] && y * side < raster.levels[level][1];
    (exists ? raster.tile(level, x, y) : Promise.resolve(null)).then((bytes) => {
      const image =
        bytes &&
        (raster.has_numbers
          ? shade(new Float32Array(bytes), raster.pixel[0] * 2 ** level, raster.range)
          : new ImageData(new Uint8ClampedArray(bytes), side));
      if (image) canvas.getContext("2d")?.putImageData(image, 0, 0);
      done(undefined, canvas);
    }, complain);
    return canvas;
  };
  const options = {
    tileSize: side,
    bounds,
    noWrap: true,
    minZoom: -2,
    minNativeZoom: 0,
    maxNativeZoom: raster.coarsest,
  };
  return Object.assign(L.gridLayer(options), { createTile });
}

/**
 * @param {OpenRaster} raster
 * @param {Point} point
 */
async function describe(raster, [east, north]) {
  const [[width, height], side] = [raster.levels[0], raster.tile_side];
  const [x, y] = [(east - raster.corner[0]) / raster.pixel[0], (raster.corner[1] - north) / raster.pixel[1]];
  if (x < 0 || y < 0 || x >= width || y >= height) return "Outside the raster";
  const place = `x ${east.toFixed(2)}, y ${north.toFixed(2)}`;
  if (!raster.has_numbers) return place;
  const values = new Float32Array(await raster.tile(0, Math.floor(x / side), Math.floor(y / side)));
  const value = values[(Math.floor(y) % side) * side + (Math.floor(x) % side)];
  const reading = raster.height_unit
    ? `Height ${value.toFixed(2)} ${unitSymbol(raster.height_unit)}`
    : `Value ${Number(value.toFixed(2))}`;
  return `${Number.isNaN(value) ? "No data" : reading} at ${place}`;
}

/**
 * @param {HTMLElement} frame
 * @param {OpenRaster} raster
 * @param {OpenRaster} values What the readout gives.
 * @param {HTMLOutputElement} readout
 */
function drawMap(frame, raster, values, readout) {
  const limits = { minZoom: -2, maxZoom: raster.coarsest + CLOSEST_ZOOM, zoomSnap: 0, zoomAnimation: false };
  const map = L.map(frame, { ...limits, crs: L.CRS.Simple, attributionControl: false });
  const bounds = L.latLngBounds(
    map.unproject([0, 0], raster.coarsest),
    map.unproject(raster.levels[0], raster.coarsest),
  );
  let readings = 0;
  /** @type {L.Point | undefined} Unless the keys were used last. */
  let cursor;
  const read = () => {
    const [reading, where] = [(readings += 1), cursor ? "" : ", the map's centre"];
    const place = cursor ? map.containerPointToLatLng(cursor) : map.getCenter();
    readout.value = "Reading…";
    describe(values, projection(map, raster).toPoint(place)).then(
      (text) => reading === readings && (readout.value = text + where),
      (error) => reading === readings && ((readout.value = "No reading"), complain(error)),
    );
  };
  map.on("mousemove click", (event) => ((cursor = /** @type {L.LeafletMouseEvent} */ (event).containerPoint), read()));
  map.on("mouseout keydown", () => (cursor = undefined));
  map.on("moveend", read);
  // Leaflet reports the end of a resize late, even if the map has been removed by then.
  map.on("unload", () => ((readings += 1), map.off("moveend")));
  return map.fitBounds(bounds).setMaxBounds(bounds.pad(1)).addLayer(tileLayer(raster, bounds));
}

/**
 * @param {HTMLElement} panel
 * @param {Job} job
 * @param {Visit} visit
 */
export async function showMap(panel, job, { signal }) {
  if (typeof L === "undefined") throw new Error("this meshd was built without Leaflet: the rasters are under Files");
  const pack = job.result ?? "";
  /** @type {RecordPage} */
  const { records } = await get(packRoute(pack, "records", {}), signal);
  const files = records.map(({ key }) => key);
  const keys = files.filter((key) => key.endsWith(".tif"));
  const names = new Set([...FAVOURITES.filter((key) => keys.includes(key)), ...keys]);
  if (names.size === 0) throw new Error("the result has no raster of its own: see Files");
  const [frame, readout] = [el("div", { class: "map", role: "application", "aria-label": "Map" }), el("output")];
  /** @type {ReturnType<typeof projection> & {map: L.Map, key: string} | undefined} */
  let shown;
  const [tool, findHeights] = [measuringTool(frame, signal), heightFinder(pack, files, signal)];
  const meanings = el("div", { class: "row faint" });
  const choose = async () => {
    const key = choice.value;
    try {
      const raster = await openRaster(pack, key, signal);
      const heights = await findHeights(key, raster);
      if (key !== choice.value) return;
      const view = shown && { centre: shown.toPoint(shown.map.getCenter()), pixel: shown.screenPixel() };
      shown?.map.remove();
      const map = drawMap(frame, raster, (!raster.has_numbers && heights.model?.raster) || raster, readout);
      const own = (shown = { ...projection(map, raster), map, key });
      if (view) map.setView(own.toPlace(view.centre), own.zoomFor(view.pixel), { animate: false });
      const explain = () => meanings.replaceChildren(scaleBar(own.screenPixel(), heights.units), ...legend(raster));
      map.on("zoomend", explain);
      explain();
      tool.attach(map, raster, heights);
    } catch (error) {
      // The name must stay that of what is shown.
      if (shown && key === choice.value) choice.value = shown.key;
      throw error;
    }
  };
  const choice = el(
    "select",
    { onchange: () => choose().catch(complain) },
    [...names].map((key) => el("option", { value: key }, key)),
  );
  const help = el(
    "p",
    { class: "faint" },
    "Drag and scroll, or use the arrow keys, + and −. The keys read the map's centre.",
  );
  const controls = el("div", { class: "row" }, el("label", {}, "Layer ", choice), tool.controls);
  panel.append(section("Map", controls, tool.help, el("p", {}, readout), meanings, frame, help, tool.results));
  signal.addEventListener("abort", () => shown?.map.remove());
  await choose();
}
