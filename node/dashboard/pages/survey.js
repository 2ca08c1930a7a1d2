// Works out profiles and volumes from a grid of heights.
//
// A volume's base is the plane that best fits the heights all along the rim. It follows sloping ground, and a corner
// that lands on a bush hardly moves it. A cell with no height adds to no volume, and is counted apart.

import { cellAt, heightAt, inCells } from "./grid.js";
import { lengthOf, rimOf, spansAt, walk } from "./shapes.js";
import { sum } from "./words.js";

const MAX_STEPS = 20_000;
/** A polygon of few rows is cut finer, to follow its slanting sides. */
const MIN_STRIPS = 256;
/** With less of the rim, the base could rest on one straight side and tilt any way about it. */
const MIN_KNOWN_RIM = 0.5;
/** What `source.tif` holds where the photos did not match, and where no two of them see the ground. */
const [UNMATCHED, UNSEEN] = [2, 3];

/** Adds up how much of a shape has no height, or one that was filled in. */
class Coverage {
  total = 0;
  missing = 0;
  unmatched = 0;
  unseen = 0;

  /**
   * @param {number} amount
   * @param {number} height
   * @param {number} source
   */
  add(amount, height, source) {
    this.total += amount;
    if (Number.isNaN(height)) this.missing += amount;
    else if (Math.round(source) === UNMATCHED) this.unmatched += amount;
    else if (Math.round(source) === UNSEEN) this.unseen += amount;
  }

  shares() {
    const { total, missing, unmatched, unseen } = this;
    return { missing: missing / total, unmatched: unmatched / total, unseen: unseen / total };
  }
}

/** @typedef {ReturnType<Coverage["shares"]>} Shares */

/**
 * @param {Point[]} line
 * @param {Grid} heights
 */
function heightsAlong(line, heights) {
  const step = Math.max(Math.min(...heights.cell) / 2, lengthOf(line) / MAX_STEPS);
  return walk(line, step).map((stop) => ({ ...stop, height: heightAt(heights, stop.point) }));
}

/**
 * What a gap leaves unknown is NaN.
 * @param {Point[]} line
 * @param {Grid} heights
 * @param {Grid | undefined} sources
 * @param {number} heightScale Turns a height into the unit of the coordinates.
 */
export function profileOf(line, heights, sources, heightScale) {
  const [stops, coverage] = [heightsAlong(line, heights), new Coverage()];
  for (const { point, share, height } of stops) {
    coverage.add(share, height, sources ? cellAt(sources, ...inCells(sources, point)) : NaN);
  }
  const steps = stops.slice(1).map(({ distance, height }, index) => {
    return Math.hypot(distance - stops[index].distance, (height - stops[index].height) * heightScale);
  });
  const known = Float64Array.from(stops.map(({ height }) => height).filter((height) => !Number.isNaN(height))).sort();
  return {
    stops,
    surfaceLength: sum(steps),
    rise: stops[stops.length - 1].height - stops[0].height,
    lowest: known[0] ?? NaN,
    highest: known.at(-1) ?? NaN,
    shares: coverage.shares(),
  };
}

/**
 * Fits by least squares. The plane takes places in cells, and gives NaN if too little of the rim has heights.
 * @param {Point[]} polygon
 * @param {Grid} heights
 */
function fitBase(polygon, heights) {
  const rim = heightsAlong(rimOf(polygon), heights);
  const known = rim.filter(({ height }) => !Number.isNaN(height));
  const knownShare = sum(known.map(({ share }) => share));
  const places = known.map(({ point, height }) => [...inCells(heights, point), height]);
  /** @type {(term: (place: number[]) => number) => number} */
  const mean = (term) => sum(places.map((place, index) => term(place) * known[index].share)) / knownShare;
  const centre = [0, 1, 2].map((axis) => mean((place) => place[axis]));
  /** @type {(one: number, other: number) => number} */
  const moment = (one, other) => mean((place) => (place[one] - centre[one]) * (place[other] - centre[other]));
  const [xx, xy, yy, xz, yz] = [moment(0, 0), moment(0, 1), moment(1, 1), moment(0, 2), moment(1, 2)];
  const determinant = knownShare > MIN_KNOWN_RIM ? xx * yy - xy * xy : NaN;
  const [perColumn, perRow] = [(xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant];
  /** @type {(x: number, y: number) => number} */
  const at = (x, y) => centre[2] + perColumn * (x - centre[0]) + perRow * (y - centre[1]);
  const misfit = Math.sqrt(mean(([x, y, height]) => (height - at(x, y)) ** 2));
  return { at, misfit, missing: known.length < rim.length ? 1 - knownShare : 0 };
}

/**
 * Cuts a polygon into level strips. None holds a corner or spans two rows, so their areas add up exactly.
 * @param {Point[]} polygon In cells.
 * @param {number} rows
 */
function strips(polygon, rows) {
  const perRow = Math.ceil(MIN_STRIPS / Math.max(rows, 1));
  const cuts = Array.from({ length: rows * perRow + 1 }, (_, index) => index / perRow);
  const edges = Float64Array.from(new Set([...cuts, ...polygon.map(([, y]) => y)])).sort();
  return [...edges.subarray(1)].flatMap((bottom, index) => {
    const [y, depth] = [(edges[index] + bottom) / 2, bottom - edges[index]];
    return spansAt(polygon, y).map(([left, right]) => ({ y, depth, left, right }));
  });
}

/**
 * The volumes are NaN if there is no base.
 * @param {Point[]} polygon It must not cross itself.
 * @param {Grid} heights
 * @param {Grid | undefined} sources
 * @param {number} heightScale Turns a height into the unit of the coordinates.
 */
export function volumeOf(polygon, heights, sources, heightScale) {
  const [base, coverage, { corner, cell, columns, rows }] = [fitBase(polygon, heights), new Coverage(), heights];
  const outline = polygon.map((point) => inCells(heights, point));
  // The ground model's cells need not be those of the surface, which the sources describe.
  const [sourceLeft, sourceTop] = sources ? inCells(sources, corner) : [0, 0];
  const [sourceWidth, sourceDepth] = [0, 1].map((axis) => cell[axis] / (sources?.cell[axis] ?? 1));
  let [above, below] = [0, 0];
  for (const { y, depth, left, right } of strips(outline, rows)) {
    const [from, to] = [left, right].map((x) => Math.min(Math.max(x, 0), y >= 0 && y < rows ? columns : 0));
    coverage.add((right - left - (to - from)) * depth, NaN, NaN);
    const middle = Math.floor(y) + 0.5;
    for (let column = Math.floor(from); column < to; column += 1) {
      const [x, area] = [column + 0.5, (Math.min(column + 1, to) - Math.max(column, from)) * depth];
      const height = cellAt(heights, x, middle);
      const source = sources ? cellAt(sources, sourceLeft + x * sourceWidth, sourceTop + middle * sourceDepth) : NaN;
      coverage.add(area, height, source);
      const rise = height - base.at(x, middle);
      if (rise > 0) above += rise * area;
      else if (rise < 0) below -= rise * area;
    }
  }
  const scale = Number.isFinite(base.misfit) ? cell[0] * cell[1] * heightScale : NaN;
  return {
    above: above * scale,
    below: below * scale,
    rimMisfit: base.misfit,
    rimMissing: base.missing,
    shares: coverage.shares(),
  };
}
