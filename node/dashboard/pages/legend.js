// What a map's colours and lengths mean.

import { el } from "./dom.js";
import { TINTS } from "./relief.js";
import { unitSymbol } from "./units.js";

const MAX_SCALE_PIXELS = 120;

/** @param {import("./raster.js").OpenRaster} raster */
export function legend({ has_numbers, range, height_unit }) {
  if (!has_numbers) return [];
  const ramp = el("span", { class: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${TINTS.map((tint) => `rgb(${tint})`)})`;
  const [low, high] = range.map((value) => `${Number(value.toFixed(2))} ${unitSymbol(height_unit ?? "")}`.trim());
  return [el("span", { class: "legend" }, low, ramp, high)];
}

/**
 * A bar of a round length.
 * @param {number} pixel What one of the screen covers.
 * @param {import("./units.js").Units} units
 */
export function scaleBar(pixel, { across }) {
  const most = MAX_SCALE_PIXELS * pixel * across.shown;
  const power = 10 ** Math.floor(Math.log10(most));
  const length = power * ([5, 2].find((step) => step * power <= most) ?? 1);
  const bar = el("span", { class: "scale" }, `${Number(length.toPrecision(1))} ${across.symbol}`);
  bar.style.width = `${(MAX_SCALE_PIXELS * length) / most}px`;
  return bar;
}
