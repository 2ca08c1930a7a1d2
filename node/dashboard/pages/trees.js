// Draws the trees of a `parse` job.

import { readLines } from "./api.js";
import { el, pager, section, svg } from "./dom.js";

const TREES_ON_PAGE = 10;
const MAX_BYTES = 64 << 20;
/** In pixels. */
const LETTER = 8;
const GAP = 14;
const LEVEL = 40;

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
  return svg("svg", { class: "tree", width: right, height: depth * LEVEL + 2 * GAP }, marks);
}

/** @param {string} line */
function words(line) {
  return line.replace(/\([^ ()]* ?|\)/g, "").trim();
}

/**
 * @param {HTMLElement} panel
 * @param {Job} job
 * @param {Visit} visit
 */
export async function showTrees(panel, job, { signal }) {
  const [trees, scores] = await Promise.all(
    ["trees.mrg", "scores.txt"].map((key) => readLines(job.result ?? "", key, MAX_BYTES, signal)),
  );
  const sentences = trees.lines
    .map((line, index) => ({ line, index, text: words(line) }))
    .filter(({ line }) => line !== "");
  const list = el("div");
  const pages = pager(TREES_ON_PAGE, "sentences", (/** @type {typeof sentences} */ shown) => {
    const figures = shown.map(({ line, index, text }) => [
      el(
        "p",
        {},
        el("span", { class: "faint" }, `Line ${index + 1}, score ${scores.lines[index]}: `),
        text || "it has no parse; Errors says why",
      ),
      text && el("div", { class: "scroll", tabindex: 0, role: "img", "aria-label": line }, draw(read(line))),
    ]);
    list.replaceChildren(el("div", {}, figures));
  });
  const oninput = () => {
    const wanted = search.value.toLowerCase();
    pages.show(sentences.filter(({ text }) => text.toLowerCase().includes(wanted)));
  };
  const search = el("input", { type: "search", oninput });
  const controls = el("div", { class: "row" }, el("label", {}, "Words ", search), pages.element);
  panel.append(section("Trees", controls, list, el("p", { class: "faint" }, trees.remark)));
  oninput();
}
