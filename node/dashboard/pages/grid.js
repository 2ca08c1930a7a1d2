// Reads the part of a raster that lies around a shape, and looks up places in it.

/** Counted in whole tiles, as those are what is fetched. This makes 16 MiB. */
const MAX_CELLS = 1 << 22;

/** @typedef {Raster & {tile: (level: number, column: number, row: number) => Promise<ArrayBuffer>}} Tiled */

/**
 * The cells of one level that lie around the points, with a margin for interpolation.
 * @param {Raster} raster
 * @param {number} level
 * @param {Point[]} points
 */
function windowAround({ levels, corner, pixel, tile_side: side }, level, points) {
  const [across, down] = [0, 1].map((axis) => {
    // An overview covers the same ground, so an odd size makes its cells not quite twice as large.
    const [size, sign] = [levels[level][axis], axis === 0 ? 1 : -1];
    const cell = (pixel[axis] * levels[0][axis]) / size;
    const places = points.map((point) => Math.floor((sign * (point[axis] - corner[axis])) / cell));
    const [first, end] = [Math.min(...places) - 1, Math.max(...places) + 2].map((at) =>
      Math.min(Math.max(at, 0), size),
    );
    const [firstTile, endTile] = [Math.floor(first / side), Math.ceil(end / side)];
    const tiles = Array.from({ length: first < end ? endTile - firstTile : 0 }, (_, index) => firstTile + index);
    return { cell, first, end, tiles, edge: corner[axis] + sign * first * cell };
  });
  return { across, down, cellsToFetch: across.tiles.length * down.tiles.length * side * side };
}

/**
 * Uses the finest level that is small enough.
 * @param {Tiled} raster
 * @param {Point[]} points
 * @returns {Promise<Grid & {level: number}>}
 */
export async function readGrid(raster, points) {
  const level = raster.levels.findIndex((_, index) => windowAround(raster, index, points).cellsToFetch <= MAX_CELLS);
  if (level < 0) throw new Error("this raster has no coarser copy, so draw a smaller shape");
  const [{ across, down }, side] = [windowAround(raster, level, points), raster.tile_side];
  const [columns, rows] = [across.end - across.first, down.end - down.first];
  const values = new Float32Array(columns * rows);
  /** @type {(tileColumn: number, tileRow: number) => Promise<void>} */
  const copy = async (tileColumn, tileRow) => {
    const tile = new Float32Array(await raster.tile(level, tileColumn, tileRow));
    const [left, top] = [tileColumn * side, tileRow * side];
    const [from, to] = [Math.max(left, across.first), Math.min(left + side, across.end)];
    for (let row = Math.max(top, down.first); row < Math.min(top + side, down.end); row += 1) {
      const start = (row - top) * side - left;
      values.set(tile.subarray(start + from, start + to), (row - down.first) * columns + from - across.first);
    }
  };
  await Promise.all(down.tiles.flatMap((row) => across.tiles.map((column) => copy(column, row))));
  return { corner: [across.edge, down.edge], cell: [across.cell, down.cell], columns, rows, values, level };
}

/**
 * Counts in cells, to the right of the grid's corner and down from it.
 * @param {Grid} grid
 * @param {Point} point
 * @returns {Point}
 */
export function inCells({ corner, cell }, [east, north]) {
  return [(east - corner[0]) / cell[0], (corner[1] - north) / cell[1]];
}

/**
 * The value of the cell that holds a place, which is counted in cells.
 * @param {Grid} grid
 * @param {number} x
 * @param {number} y
 */
export function cellAt({ columns, rows, values }, x, y) {
  return x >= 0 && y >= 0 && x < columns && y < rows ? values[Math.floor(y) * columns + Math.floor(x)] : NaN;
}

/**
 * Interpolates between the cells' centres, so that a slope is not read as steps. Beside a gap, one cell has to do.
 * @param {Grid} grid
 * @param {Point} point
 */
export function heightAt(grid, point) {
  const [x, y] = inCells(grid, point);
  const [left, top] = [Math.floor(x - 0.5), Math.floor(y - 0.5)];
  const [right, down] = [x - 0.5 - left, y - 0.5 - top];
  const inRow = (/** @type {number} */ row) =>
    cellAt(grid, left, row) * (1 - right) + cellAt(grid, left + 1, row) * right;
  const height = inRow(top) * (1 - down) + inRow(top + 1) * down;
  return Number.isNaN(height) ? cellAt(grid, x, y) : height;
}
