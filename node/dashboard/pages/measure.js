// Lets the user draw a line or a polygon on the map, and keeps its measurements up to date.

import { complain } from "./api.js";
import { button, el } from "./dom.js";
import { drawProfile, measureLine, measurePolygon } from "./findings.js";
import { projection } from "./raster.js";

/** @typedef {import("./raster.js").OpenRaster} OpenRaster */
/** @typedef {import("./heights.js").Heights} Heights */

const SHAPES = new Map([
  ["line", { name: "Distance and profile", minPoints: 2, measure: measureLine }],
  ["polygon", { name: "Area and volume", minPoints: 3, measure: measurePolygon }],
]);
const HELP =
  "Click to add a point, or press Enter for one at the map's centre. " +
  "Backspace undoes it, and Escape clears. Results are below the map.";
/** Neither relief nor photos have much of this colour. */
const PEN = { color: "#e6179b", weight: 2, interactive: false };
/** A double click, or one that closes a polygon, lands this near a point that is already there. */
const SAME_POINT_PIXELS = 4;

/**
 * Shows only the latest measurement, in whichever order their tiles arrive.
 * @param {AbortSignal} signal
 */
function resultsPanel(signal) {
  const [text, chart] = [el("div", { role: "status" }), el("div", { class: "chart", hidden: true })];
  let latest = new AbortController();
  signal.addEventListener("abort", () => latest.abort());
  /** @type {(kind: string, points: Point[], heights: Heights) => Promise<void>} */
  const show = async (kind, points, heights) => {
    latest.abort();
    latest = new AbortController();
    const [shape, turn] = [SHAPES.get(kind), latest.signal];
    const isDrawn = shape && points.length >= shape.minPoints;
    text.replaceChildren(isDrawn ? el("p", { class: "faint" }, "Measuring…") : "");
    chart.replaceChildren();
    chart.hidden = true;
    if (!isDrawn) return;
    try {
      const { content, profile } = await shape.measure(points, heights);
      if (turn.aborted) return;
      text.replaceChildren(el("div", {}, content));
      chart.hidden = !profile;
      if (profile) drawProfile(chart, profile, heights.units, turn);
    } catch (error) {
      if (turn.aborted) return;
      text.replaceChildren();
      complain(error);
    }
  };
  return { elements: [text, chart], show };
}

/**
 * @param {HTMLElement} frame The map's.
 * @param {AbortSignal} signal
 */
export function measuringTool(frame, signal) {
  /** @type {Point[]} */
  let points = [];
  /** @type {ReturnType<typeof projection> & {map: L.Map, ink: L.LayerGroup, heights: Heights} | undefined} */
  let layer;
  /** @param {Point[]} wanted */
  const draw = (wanted) => {
    points = wanted;
    const kind = choice.value;
    frame.classList.toggle("measuring", kind !== "");
    edits.hidden = help.hidden = below.hidden = kind === "";
    if (!layer) return;
    const [{ map, ink }, places] = [layer, points.map(layer.toPlace)];
    map.doubleClickZoom[kind ? "disable" : "enable"]();
    ink.clearLayers().addLayer(kind === "polygon" ? L.polygon(places, PEN) : L.polyline(places, PEN));
    for (const place of places) ink.addLayer(L.circleMarker(place, { ...PEN, radius: 4, fillOpacity: 1 }));
    results.show(kind, points, layer.heights);
  };
  /** @param {L.LatLng} place */
  const add = (place) => {
    if (!layer || !choice.value) return;
    const { map, toPlace, toPoint } = layer;
    const ends = [...points.slice(-1), ...(choice.value === "polygon" ? points.slice(0, 1) : [])];
    const isNew = ends.every((end) => map.project(toPlace(end)).distanceTo(map.project(place)) > SAME_POINT_PIXELS);
    if (isNew) draw([...points, toPoint(place)]);
  };
  const [undo, clear] = [() => draw(points.slice(0, -1)), () => draw([])];
  const keys = new Map(
    Object.entries({ Enter: () => layer && add(layer.map.getCenter()), Backspace: undo, Escape: clear }),
  );
  // Enter on a zoom button is that button's.
  frame.addEventListener("keydown", ({ target, key }) => target === frame && keys.get(key)?.());
  const choice = el(
    "select",
    { onchange: clear },
    el("option", { value: "" }, "Nothing"),
    [...SHAPES].map(([kind, { name }]) => el("option", { value: kind }, name)),
  );
  const edits = el("span", { class: "row", hidden: true }, button("Undo point", undo), button("Clear", clear));
  const [results, help] = [resultsPanel(signal), el("p", { class: "faint", hidden: true }, HELP)];
  const below = el("div", { class: "measurements", hidden: true }, results.elements);
  return {
    controls: [el("label", {}, "Measure ", choice), edits],
    help,
    results: below,
    /**
     * Moves the drawing to the map of another layer.
     * @type {(map: L.Map, raster: OpenRaster, heights: Heights) => void}
     */
    attach(map, raster, heights) {
      layer = { ...projection(map, raster), map, ink: L.layerGroup().addTo(map), heights };
      map.on("click", (event) => add(/** @type {L.LeafletMouseEvent} */ (event).latlng));
      draw(points);
    },
  };
}
