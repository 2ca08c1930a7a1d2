// Draws the trees of a `parse` job.

import { readLines } from "./api.js";
import { el, pager, section, svg } from "./dom.js";

const TREES_ON_PAGE = 10;
const MAX_BYTES = 64 << 20;
/** In pixels. */
const LETTER = 8;
const GAP = 14;
const LEVEL = 40;
const FAILED = "(())";

/** @typedef {{label: string, children: Tree[]}} Tree */

/** @param {string} line Penn brackets. */
function read(line) {
  /** @type {Tree[]} */
  const open = [{ label: "", children: [] }];
  for (const [token, label] of line.matchAll(/\(([^ ()]*)|\)|[^ ()]+/g)) {
    const node = { label: label ?? token, children: [] };
    if (token !== ")") open[open.length - 1].children.push(node);
    else if (open.length > 1) open.pop();
    if (label !== undefined) open.push(node);
  }
  return open[0].children[0];
}

/** @param {Tree} root */
function draw(root) {
  /** @type {Element[]} */
  const marks = [];
  let [right, depth] = [0, 0];
  /** @type {(tree: Tree, level: number, room: number) => number} Gives the place of its label. */
  const place = ({ label, children }, level, room) => {
    const width = Math.max(room, label.length * LETTER + GAP);
    const below = children.map((child) => place(child, level + 1, width / children.length));
    const x = below.length > 0 ? (below[0] + below[below.length - 1]) / 2 : (right += width) - width / 2;
    const y = level * LEVEL + GAP;
    depth = Math.max(depth, level);
    marks.push(...below.map((end) => svg("line", { x1: x, y1: y + 5, x2: end, y2: y + LEVEL - GAP })));
    marks.push(svg("text", { x, y, class: below.length === 0 && "word" }, label));
    return x;
  };
  place(root, 0, 0);
  const height = depth * LEVEL + 2 * GAP;
  return svg("svg", { class: "tree", width: right, height, viewBox: `0 0 ${right} ${height}` }, marks);
}

/** @param {string} line */
function words(line) {
  return line
    .replace(/\([^ ()]* ?|\)/g, "")
    .replaceAll("-LRB-", "(")
    .replaceAll("-RRB-", ")")
    .trim();
}

/**
 * The key of each line in turn, as errors have it.
 * @param {string[]} inputs
 */
function* lineKeys(inputs) {
  for (const { key, lines } of inputs.map((line) => JSON.parse(line))) {
    for (let line = 1; line <= lines; line += 1) yield `${key}:${line}`;
  }
}

/**
 * @param {HTMLElement} panel
 * @param {Job} job
 * @param {Visit} visit
 */
export async function showTrees(panel, job, { signal }) {
  const [trees, scores, inputs, errors] = await Promise.all(
    ["trees.mrg", "scores.txt", "inputs.jsonl", "errors.jsonl"].map((key) =>
      readLines(job.result ?? "", key, MAX_BYTES, signal),
    ),
  );
  const [keys, causes] = [
    lineKeys(inputs.lines),
    new Map(errors.lines.map((line) => JSON.parse(line)).map(({ key, error }) => [key, error])),
  ];
  const sentences = trees.lines
    .map((line, index) => {
      const [key, hasFailed] = [keys.next().value ?? `line ${index + 1}`, line === FAILED];
      const text = hasFailed ? `it failed: ${causes.get(key) ?? "Errors says why"}` : words(line);
      return { line, key, hasFailed, text, score: scores.lines[index] };
    })
    .filter(({ line }) => line !== "");
  const list = el("div", { class: "fitted" });
  const pages = pager(TREES_ON_PAGE, "sentences", (/** @type {typeof sentences} */ shown) => {
    const figures = shown.map(({ line, key, hasFailed, text, score }) => [
      el(
        "p",
        { class: hasFailed && "bad" },
        el("span", { class: "faint" }, hasFailed ? `${key}: ` : `${key}, score ${score}: `),
        text,
      ),
      !hasFailed && el("div", { class: "scroll", tabindex: 0, role: "img", "aria-label": line }, draw(read(line))),
    ]);
    list.replaceChildren(el("div", {}, figures));
  });
  const oninput = () => {
    const wanted = search.value.toLowerCase();
    const fits = (/** @type {string} */ text) => text.toLowerCase().includes(wanted);
    // Labels are sought only with their bracket, or a short word would fit every tree.
    const byBrackets = /[()]/.test(wanted);
    pages.show(
      sentences.filter(
        ({ line, key, hasFailed, text }) =>
          (hasFailed || !failed.checked) &&
          (fits(text) || (wanted.includes(":") && fits(key)) || (byBrackets && fits(line))),
      ),
    );
  };
  const [search, failed] = [
    el("input", { type: "search", placeholder: "dogs, (NP or FILE:LINE", oninput }),
    el("input", { type: "checkbox", oninput }),
  ];
  const fit = el("input", { type: "checkbox", checked: true, oninput: () => list.classList.toggle("fitted") });
  const fields = [
    el("label", {}, "Search ", search),
    el("label", {}, failed, " Only failed"),
    el("label", {}, fit, " Fit the page"),
  ];
  panel.append(
    section(
      "Trees",
      el("div", { class: "row" }, fields, pages.element),
      list,
      el("p", { class: "faint" }, trees.remark),
    ),
  );
  oninput();
}
