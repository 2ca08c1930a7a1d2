// Puts what a line or a polygon measures into figures, remarks and a chart.

import { COLOURS, addChart } from "./charts.js";
import { el } from "./dom.js";
import { readGrid } from "./grid.js";
import { areaOf, crossesItself, lengthOf, rimOf } from "./shapes.js";
import { profileOf, volumeOf } from "./survey.js";
import { percent } from "./units.js";

/** @typedef {import("./heights.js").Heights} Heights */
/** @typedef {{content: Content, profile?: {x: number, y: number}[]}} Findings */

const NO_HEIGHTS = "This result has no surface model. For heights, choose a layer that has them.";

/** @param {Record<string, string>} named */
function figures(named) {
  const pairs = Object.entries(named).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)));
  return el("dl", { class: "findings" }, pairs);
}

/** @param {string} text */
const warning = (text) => el("p", { class: "warn" }, text);
/** @param {string} text */
const remark = (text) => el("p", { class: "faint" }, text);

/**
 * @param {Point[]} points
 * @param {Heights} heights
 */
async function readAround(points, { model, sources, units }) {
  if (!model) return null;
  const [grid, sourceGrid] = await Promise.all([readGrid(model.raster, points), sources && readGrid(sources, points)]);
  const [used, finest] = [grid.cell[0], model.raster.pixel[0]].map(units.length);
  const coarseness = `The shape is large, so cells of ${used} were used instead of ${finest}. Small features may be missed.`;
  return { grid, sourceGrid, origin: `Heights are from ${model.key}.`, caveat: grid.level > 0 && warning(coarseness) };
}

/**
 * @param {string} shape
 * @param {import("./survey.js").Shares} shares
 */
function fillRemark(shape, { unmatched, unseen }) {
  if (unmatched + unseen === 0) return remark(`None of the ${shape} was filled in.`);
  const causes = [
    unmatched > 0 && `${percent(unmatched)} where the photos did not match, as on water`,
    unseen > 0 && `${percent(unseen)} where no two photos see the ground`,
  ];
  const share = percent(unmatched + unseen);
  return warning(
    `Heights were filled in, not measured, for ${share} of the ${shape}: ${causes.filter(Boolean).join(", and ")}.`,
  );
}

/**
 * @param {Point[]} line
 * @param {Heights} heights
 * @returns {Promise<Findings>}
 */
export async function measureLine(line, heights) {
  const [{ units }, read] = [heights, await readAround(line, heights)];
  const level = { "Level distance": units.length(lengthOf(line)) };
  if (!read) return { content: [figures(level), warning(NO_HEIGHTS)] };
  const { stops, shares, ...found } = profileOf(line, read.grid, read.sourceGrid, units.heightScale);
  const content = [
    figures({
      ...level,
      "Over the surface": units.length(found.surfaceLength),
      "Rise from start to end": units.height(found.rise),
      Lowest: units.height(found.lowest),
      Highest: units.height(found.highest),
    }),
    shares.missing > 0 && warning(`There is no data for ${percent(shares.missing)} of the line.`),
    read.sourceGrid && fillRemark("line", shares),
    read.caveat,
    remark(read.origin),
  ];
  const profile = stops.map(({ distance, height }) => ({
    x: distance * units.across.shown,
    y: height * units.up.shown,
  }));
  return { content, profile: Number.isNaN(found.lowest) ? undefined : profile };
}

/**
 * @param {Point[]} polygon
 * @param {Heights} heights
 * @returns {Promise<Findings>}
 */
export async function measurePolygon(polygon, heights) {
  if (crossesItself(polygon))
    return { content: warning("The outline crosses or touches itself. Add a point, or undo one.") };
  const [{ units }, read] = [heights, await readAround(polygon, heights)];
  const level = { Area: units.area(areaOf(polygon)), Perimeter: units.length(lengthOf(rimOf(polygon))) };
  if (!read) return { content: [figures(level), warning(NO_HEIGHTS)] };
  const { above, below, rimMisfit, rimMissing, shares } = volumeOf(
    polygon,
    read.grid,
    read.sourceGrid,
    units.heightScale,
  );
  const hasBase = !Number.isNaN(above);
  const [gap, rimGap] = [`There is no data for ${percent(shares.missing)} of the area`, percent(rimMissing)];
  const base = `The base is a plane fitted to the outline, whose heights are typically ${units.height(rimMisfit)} off it.`;
  const content = [
    figures({
      ...level,
      "Volume above the base": units.volume(above),
      "Volume below the base": units.volume(below),
      "Net volume": units.volume(above - below),
    }),
    shares.missing > 0 && warning(hasBase ? `${gap}, which the volumes leave out.` : `${gap}.`),
    hasBase
      ? rimMissing > 0 && warning(`There is no data for ${rimGap} of the outline, so the base rests on the remainder.`)
      : warning(`There is no base, as ${rimGap} of the outline has no data. Draw it on ground that has heights.`),
    read.sourceGrid && fillRemark("area", shares),
    read.caveat,
    remark(hasBase ? `${read.origin} ${base}` : read.origin),
  ];
  return { content };
}

/**
 * @param {HTMLElement} frame
 * @param {{x: number, y: number}[]} profile A height of NaN leaves a gap.
 * @param {import("./units.js").Units} units
 * @param {AbortSignal} signal
 */
export function drawProfile(frame, profile, { across, up }, signal) {
  const title = (/** @type {string} */ text) => ({ display: true, text });
  addChart(
    frame,
    "The heights along the line",
    {
      type: "line",
      data: {
        datasets: [{ label: "Height", data: profile, borderColor: COLOURS.blue, borderWidth: 2, pointRadius: 0 }],
      },
      options: {
        interaction: { mode: "nearest", axis: "x", intersect: false },
        plugins: { legend: { display: false } },
        scales: {
          x: { type: "linear", min: 0, max: profile.at(-1)?.x, title: title(`Distance (${across.symbol})`) },
          y: { title: title(`Height (${up.symbol})`) },
        },
      },
    },
    signal,
  );
}
