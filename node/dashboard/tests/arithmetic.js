// The map's measurements, against shapes whose answers are known. It needs no browser and no node.

import assert from "node:assert/strict";
import { test } from "node:test";
import { readGrid } from "../pages/grid.js";
import { areaOf, crossesItself, lengthOf } from "../pages/shapes.js";
import { profileOf, volumeOf } from "../pages/survey.js";
import { percent, unitsOf } from "../pages/units.js";
import { EAST, NORTH, cone, madeRaster, slope } from "./rasters.js";

/** 100 by 75, over four tiles. */
const SITE = { size: [400, 300], pixel: 0.25 };
const [PILE, PILE_VOLUME] = [cone([55, 30], 15, 6), (Math.PI * 15 ** 2 * 6) / 3];

/** @param {number[]} numbers An x and a y for each point. */
const shape = (...numbers) => numbers.flatMap((x, at) => (at % 2 ? [] : [[EAST + x, NORTH + numbers[at + 1]]]));
const box = (west, south, east, north) => shape(west, south, east, south, east, north, west, north);
const AROUND_PILE = shape(33.1, 20.3, 52.7, 8.2, 77.4, 17.9, 73.3, 48.6, 40.2, 50.1);

function near(found, wanted, tolerance) {
  assert.ok(Math.abs(found - wanted) <= tolerance, `${found} is not within ${tolerance} of ${wanted}`);
}

async function measure(work, points, heightAt, { sources, heightScale = 1 } = {}) {
  const heights = await readGrid(madeRaster(heightAt, SITE), points);
  return work(points, heights, sources && (await readGrid(sources, points)), heightScale);
}

test("lengths and areas hold for a concave polygon, drawn either way round", () => {
  const bent = shape(0, 0, 4, 0, 4, 1, 1, 1, 1, 3, 0, 3);
  assert.deepEqual([areaOf(bent), areaOf(bent.toReversed()), crossesItself(bent)], [6, 6, false]);
  assert.equal(lengthOf(shape(0, 0, 3, 4, 3, 10)), 11);
});

test("an outline may not cross itself, even at a corner, or lie in one line", () => {
  assert.ok(crossesItself(shape(0, 0, 4, 4, 4, 0, 0, 4)));
  assert.ok(crossesItself(shape(0, 0, 2, 2, 4, 4, 4, 0, 0, 4)));
  assert.ok(crossesItself(shape(0, 0, 2, 0, 4, 0)));
  assert.ok(!crossesItself(shape(0, 0, 2, 0, 4, 0, 4, 4)));
});

test("a cone on a slope has its volume above the base, and a pit below it", async () => {
  for (const polygon of [AROUND_PILE, AROUND_PILE.toReversed()]) {
    const pile = await measure(volumeOf, polygon, PILE);
    near(pile.above, PILE_VOLUME, PILE_VOLUME / 1000);
    near(pile.below, 0, 0.05);
    near(pile.rimMisfit, 0, 0.001);
    assert.deepEqual([pile.shares.missing, pile.rimMissing], [0, 0]);
  }
  const pit = await measure(volumeOf, AROUND_PILE, cone([55, 30], 15, -6));
  near(pit.below, PILE_VOLUME, PILE_VOLUME / 1000);
  near(pit.above, 0, 0.05);
});

test("an outline right at the cone's foot is within 1%", async () => {
  const turns = Array.from({ length: 24 }, (_, index) => (index * Math.PI) / 12);
  const foot = shape(...turns.flatMap((angle) => [55 + 15.1 * Math.cos(angle), 30 + 15.1 * Math.sin(angle)]));
  near((await measure(volumeOf, foot, PILE)).above, PILE_VOLUME, PILE_VOLUME / 100);
});

test("a pile in a concave polygon's bay is not counted", async () => {
  const bay = shape(30, 5, 80, 5, 80, 55, 72, 55, 72, 12, 38, 12, 38, 55, 30, 55);
  near((await measure(volumeOf, bay, PILE)).above, 0, 0.05);
});

test("a corner on a bush hardly moves the base", async () => {
  const withBush = (x, y) => PILE(x, y) + (Math.hypot(x - 33.1, y - 20.3) < 0.4 ? 1 : 0);
  const { above, below } = await measure(volumeOf, AROUND_PILE, withBush);
  near(above - below, PILE_VOLUME, PILE_VOLUME / 100);
});

test("cells with no data are reported, and add to neither volume", async () => {
  const block = (x, y) => slope(x, y) + (x > 20 && x < 30 && y > 20 && y < 30 ? (x < 22 ? NaN : 2) : 0);
  const { above, below, shares } = await measure(volumeOf, box(15, 15, 35, 35), block);
  near(above, 160, 0.05);
  near(below, 0, 0.05);
  near(shares.missing, 20 / 400, 1e-9);
});

test("what lies beyond the raster has no data, and too little rim gives no base", async () => {
  const partly = await measure(volumeOf, box(30, -10, 80, 70), PILE);
  near(partly.shares.missing, 10 / 80, 1e-9);
  near(partly.rimMissing, 70 / 260, 0.002);
  near(partly.above, PILE_VOLUME, PILE_VOLUME / 100);
  const around = await measure(volumeOf, box(-50, -25, 150, 125), PILE);
  assert.deepEqual([around.above, around.below, around.rimMissing], [NaN, NaN, 1]);
  near(around.shares.missing, 0.75, 1e-9);
  assert.deepEqual((await measure(volumeOf, box(-90, 10, 5, 20), PILE)).above, NaN);
  for (const beside of [box(200, 0, 300, 50), box(0, 100, 50, 200)]) {
    assert.equal((await measure(volumeOf, beside, PILE)).shares.missing, 1);
  }
});

test("a profile follows the line round its corners", async () => {
  const profile = await measure(profileOf, shape(10, 10, 50, 10, 50, 40), slope);
  for (const { distance, height } of profile.stops) {
    near(height, distance < 40 ? 301 + 0.2 * distance : 309 - 0.1 * (distance - 40), 0.001);
  }
  near(profile.surfaceLength, Math.hypot(40, 8) + Math.hypot(30, 3), 0.001);
  near(profile.rise, 5, 0.001);
  near(profile.lowest, 301, 0.001);
  near(profile.highest, 309, 0.001);
});

test("a gap in a profile stays a gap", async () => {
  const profile = await measure(profileOf, shape(10, 10, 50, 10), (x, y) => (x > 20 && x < 30 ? NaN : slope(x, y)));
  near(profile.shares.missing, 0.25, 0.005);
  near(profile.lowest, 301, 0.001);
  assert.deepEqual(profile.surfaceLength, NaN);
});

test("filled heights are counted by cause, whatever the cells of their sources", async () => {
  for (const layout of [SITE, { size: [200, 200], pixel: 0.5, corner: [-3, 80] }]) {
    const sources = madeRaster((x) => (x < 20 ? 2 : x < 46 ? 1 : 3), layout);
    const area = await measure(volumeOf, box(10, 10, 50, 30), slope, { sources });
    const line = await measure(profileOf, shape(10, 10, 50, 30), slope, { sources });
    for (const { shares } of [area, line]) {
      near(shares.unmatched, 0.25, 0.003);
      near(shares.unseen, 0.1, 0.003);
    }
  }
});

test("a huge polygon is read from a coarser level", async () => {
  const raster = madeRaster(cone([1000, 900], 600, 80), { size: [40_001, 36_003], pixel: 0.05 });
  const polygon = box(100, 100, 1900, 1700);
  const grid = await readGrid(raster, polygon);
  assert.ok(grid.level === 5 && raster.fetchedCells <= 1 << 22, `${grid.level}, ${raster.fetchedCells}`);
  near(volumeOf(polygon, grid, undefined, 1).above / ((Math.PI * 600 ** 2 * 80) / 3), 1, 0.001);
  assert.equal((await readGrid(raster, box(100, 100, 110, 110))).level, 0);
  await assert.rejects(readGrid({ ...raster, levels: raster.levels.slice(0, 1) }, polygon), /draw a smaller shape/);
});

test("heights in another unit are converted for volumes and lengths", async () => {
  const { heightScale, volume, height } = unitsOf("metre", "foot");
  const inFeet = (heightAt) => (x, y) => heightAt(x, y) / 0.3048;
  near((await measure(volumeOf, AROUND_PILE, inFeet(PILE), { heightScale })).above, PILE_VOLUME, PILE_VOLUME / 1000);
  const profile = await measure(profileOf, shape(10, 10, 50, 10), inFeet(slope), { heightScale });
  near(profile.surfaceLength, Math.hypot(40, 8), 0.001);
  assert.deepEqual([height(profile.rise), volume(1234.5), volume(-0.001)], ["26.25 ft", "1,234.50 m³", "0.00 m³"]);
});

test("a rare unit is shown in metres, and an unknown one is refused", () => {
  assert.equal(unitsOf("US survey foot", "metre").area(2), "2.00 US ft²");
  assert.equal(unitsOf("0.5 m", "metre").volume(80), "10.00 m³");
  assert.throws(() => unitsOf("degree", "metre"), /unknown unit: degree/);
});

test("a share is never rounded to none or all", () => {
  assert.deepEqual([0, 1e-6, 0.1234, 0.99999, 1].map(percent), ["0%", "under 0.1%", "12.3%", "over 99.9%", "100%"]);
});
