// Paints heights as a tinted hillshade.

/** From the lowest ground to the highest. */
export const TINTS = [
  [74, 140, 110],
  [150, 190, 120],
  [228, 216, 150],
  [196, 150, 105],
  [245, 240, 235],
];
/** Towards a sun in the north-west, half way up the sky: east, south and up. */
const SUN = [-0.5, -0.5, Math.SQRT1_2];
const AMBIENT = 0.3;

/**
 * Leaves out the odd spike.
 * @param {Float32Array} heights
 * @returns {[number, number]}
 */
export function usualRange(heights) {
  const known = heights.filter((height) => !Number.isNaN(height)).sort();
  return [known[Math.floor(known.length * 0.01)] ?? 0, known[Math.floor(known.length * 0.99)] ?? 0];
}

/**
 * @param {Float32Array} heights A square, with NaN for no data.
 * @param {number} cell The distance between two of them.
 * @param {[number, number]} range
 */
export function shade(heights, cell, [low, high]) {
  const side = Math.sqrt(heights.length);
  const image = new ImageData(side, side);
  /** At the edge of the tile or of the data, one neighbour has to do. */
  const slope = (/** @type {number} */ at, /** @type {number} */ step, /** @type {number} */ place) => {
    const before = place > 0 ? heights[at] - heights[at - step] : NaN;
    const after = place < side - 1 ? heights[at + step] - heights[at] : NaN;
    return ((before + after) / 2 || before || after || 0) / cell;
  };
  heights.forEach((height, at) => {
    if (Number.isNaN(height)) return;
    const [east, south] = [slope(at, 1, at % side), slope(at, side, Math.floor(at / side))];
    const lit = Math.max(0, (SUN[2] - east * SUN[0] - south * SUN[1]) / Math.sqrt(east * east + south * south + 1));
    const level = Math.min(Math.max((height - low) / (high - low || 1), 0), 0.9999) * (TINTS.length - 1);
    const [below, above, part] = [TINTS[Math.floor(level)], TINTS[Math.floor(level) + 1], level % 1];
    for (let band = 0; band < 3; band += 1) {
      image.data[4 * at + band] = (below[band] + (above[band] - below[band]) * part) * (AMBIENT + 0.85 * lit);
    }
    image.data[4 * at + 3] = 255;
  });
  return image;
}
