// The plane geometry of lines and polygons.

import { sum } from "./words.js";

/** @typedef {[Point, Point]} Side */

/**
 * @param {Point[]} line
 * @returns {Side[]}
 */
function sides(line) {
  return line.slice(1).map((point, index) => [line[index], point]);
}

/** @param {Side} side */
function sideLength([from, to]) {
  return Math.hypot(to[0] - from[0], to[1] - from[1]);
}

/**
 * Twice the triangle's area, with a sign for the way it turns.
 * @param {Point} from
 * @param {Point} via
 * @param {Point} to
 */
function turn(from, via, to) {
  return (via[0] - from[0]) * (to[1] - from[1]) - (via[1] - from[1]) * (to[0] - from[0]);
}

/** @param {Point[]} polygon */
export function rimOf(polygon) {
  return [...polygon, polygon[0]];
}

/** @param {Point[]} line */
export function lengthOf(line) {
  return sum(sides(line).map(sideLength));
}

/** @param {Point[]} polygon */
export function areaOf(polygon) {
  return Math.abs(sum(sides(polygon).map((side) => turn(polygon[0], ...side)))) / 2;
}

/** @param {Point[]} polygon */
export function crossesItself(polygon) {
  const rim = sides(rimOf(polygon));
  /** @type {(side: Side, other: Side) => boolean} */
  const parts = (side, [from, to]) => turn(...side, from) * turn(...side, to) < 0;
  if (rim.some((side) => rim.some((other) => parts(side, other) && parts(other, side)))) return true;
  // The arrow keys move in equal steps, so a rim can well cross itself just at a corner.
  /** @type {(side: Side, corner: Point) => boolean} */
  const holds = ([from, to], corner) =>
    sideLength([from, corner]) + sideLength([corner, to]) <= sideLength([from, to]) * (1 + 1e-12);
  return rim.some((side) => polygon.some((corner) => !side.includes(corner) && holds(side, corner)));
}

/**
 * Places along a line, with its corners among them. Each has the share of the line that it stands for.
 * @param {Point[]} line
 * @param {number} longestStep
 */
export function walk(line, longestStep) {
  const stops = [{ point: line[0], distance: 0 }];
  for (const [from, to] of sides(line)) {
    const [start, length] = [stops[stops.length - 1].distance, sideLength([from, to])];
    const steps = Math.ceil(length / longestStep);
    for (let step = 1; step <= steps; step += 1) {
      const part = step / steps;
      stops.push({
        point: [from[0] + (to[0] - from[0]) * part, from[1] + (to[1] - from[1]) * part],
        distance: start + length * part,
      });
    }
  }
  const total = stops[stops.length - 1].distance;
  return stops.map((stop, index) => {
    const [before, after] = [stops[index - 1] ?? stop, stops[index + 1] ?? stop];
    return { ...stop, share: (after.distance - before.distance) / (2 * total) };
  });
}

/**
 * Where a level line lies inside a polygon, from left to right.
 * @param {Point[]} polygon
 * @param {number} y
 */
export function spansAt(polygon, y) {
  const crossings = sides(rimOf(polygon))
    .filter(([from, to]) => from[1] > y !== to[1] > y)
    .map(([from, to]) => from[0] + ((to[0] - from[0]) * (y - from[1])) / (to[1] - from[1]))
    .sort((left, right) => left - right);
  return Array.from({ length: crossings.length / 2 }, (_, index) => crossings.slice(2 * index, 2 * index + 2));
}
