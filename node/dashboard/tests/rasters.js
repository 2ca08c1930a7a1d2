// Makes up rasters whose true volumes are known.

const TILE_SIDE = 256;

/** Far from the origin, as a UTM zone's coordinates are. */
export const [EAST, NORTH] = [500_000, 5_200_000];

/** @type {(x: number, y: number) => number} */
export const slope = (x, y) => 300 + 0.2 * x - 0.1 * y;

/**
 * A cone on the slope. Its volume is π × radius² × height / 3.
 * @type {(centre: number[], radius: number, height: number) => (x: number, y: number) => number}
 */
export const cone = (centre, radius, height) => (x, y) =>
  slope(x, y) + height * Math.max(0, 1 - Math.hypot(x - centre[0], y - centre[1]) / radius);

/**
 * As the node describes and cuts it. All places are counted from EAST and NORTH.
 * @param {(x: number, y: number) => number} valueAt
 * @param {{size: number[], pixel: number, corner?: number[]}} layout
 */
export function madeRaster(valueAt, { size, pixel, corner = [0, size[1] * pixel] }) {
  const levels = [size];
  while (Math.max(...levels.at(-1)) > TILE_SIDE) levels.push(levels.at(-1).map((side) => Math.ceil(side / 2)));
  const raster = {
    levels,
    tile_side: TILE_SIDE,
    has_numbers: true,
    corner: [EAST + corner[0], NORTH + corner[1]],
    pixel: [pixel, pixel],
    height_unit: null,
    fetchedCells: 0,
    async tile(level, column, row) {
      const [width, height] = levels[level];
      if (column * TILE_SIDE >= width || row * TILE_SIDE >= height) throw new Error("it has no such tile");
      const values = new Float32Array(TILE_SIDE ** 2).map((_, at) => {
        const across = (column * TILE_SIDE + (at % TILE_SIDE) + 0.5) / width;
        const down = (row * TILE_SIDE + Math.floor(at / TILE_SIDE) + 0.5) / height;
        const isInside = across < 1 && down < 1;
        return isInside ? valueAt(corner[0] + across * size[0] * pixel, corner[1] - down * size[1] * pixel) : NaN;
      });
      raster.fetchedCells += values.length;
      return values.buffer;
    },
  };
  return raster;
}
