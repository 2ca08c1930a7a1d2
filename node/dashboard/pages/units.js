// The units of a raster, and measurements as people read them.

/** @type {Map<string, [string, number]>} Each with its symbol, and its length in metres. */
const USUAL = new Map([
  ["metre", ["m", 1]],
  ["foot", ["ft", 0.3048]],
  ["US survey foot", ["US ft", 1200 / 3937]],
]);

/** @param {string} name */
export function unitSymbol(name) {
  return USUAL.get(name)?.[0] ?? name;
}

/**
 * A rare unit is named by its length, as in "0.9144 m". What is measured in it is shown in metres.
 * @param {string} name
 */
function parse(name) {
  const usual = USUAL.get(name);
  if (usual) return { symbol: usual[0], metres: usual[1], shown: 1 };
  const metres = Number(name.replace(/ m$/, ""));
  if (!(metres > 0)) throw new Error(`cannot measure in an unknown unit: ${name}`);
  return { symbol: "m", metres, shown: metres };
}

/**
 * @param {number} value
 * @param {string} symbol
 */
function written(value, symbol) {
  if (Number.isNaN(value)) return "Unknown";
  /** @type {Intl.NumberFormatOptions} */
  const style = { minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "negative" };
  return `${value.toLocaleString("en", style)} ${symbol}`;
}

/**
 * Heights keep their own unit. Lengths, areas and volumes are in that of the coordinates.
 * @param {string} acrossName
 * @param {string} upName
 */
export function unitsOf(acrossName, upName) {
  const [across, up] = [parse(acrossName), parse(upName)];
  /** @type {(power: number, sign: string) => (value: number) => string} */
  const raised = (power, sign) => (value) => written(value * across.shown ** power, across.symbol + sign);
  return {
    across,
    up,
    /** Turns a height into the unit of the coordinates. */
    heightScale: up.metres / across.metres,
    length: raised(1, ""),
    area: raised(2, "²"),
    volume: raised(3, "³"),
    height: (/** @type {number} */ value) => written(value * up.shown, up.symbol),
  };
}

/** @typedef {ReturnType<typeof unitsOf>} Units */

/**
 * Never rounds a little to nothing, or nearly all to all.
 * @param {number} share
 */
export function percent(share) {
  if (share > 0 && share < 0.001) return "under 0.1%";
  return share > 0.999 && share < 1 - 1e-9 ? "over 99.9%" : `${Number((100 * share).toFixed(1))}%`;
}
