// The photos of a `faces` job, with their boxes. Only one page of them is ever in the document.

import { probe, readLines, recordUrl } from "./api.js";
import { button, el, pager, section, svg, table } from "./dom.js";
import { counted } from "./words.js";

const PHOTOS_ON_PAGE = 24;
const MAX_BYTES = 256 << 20;
/** An open photo is a step of the history, so that Back closes it. */
const OPEN = "photo";

/** @type {Record<string, (photo: Photo) => boolean>} */
const SHOWN = {
  "All photos": () => true,
  "With faces": (photo) => photo.faces.length > 0,
  "With several faces": (photo) => photo.faces.length > 1,
  "Without faces": (photo) => photo.faces.length === 0,
};

/**
 * @param {Job} job
 * @param {Photo} photo
 */
function picture(job, { key, width, height, faces }) {
  // An anonymised result never shows the originals. Otherwise the photo is in one of the inputs.
  const [packs, path] = job.params?.blur ? [[job.result ?? ""], `blurred/${key}`] : [job.inputs, key];
  const places = packs.map((pack) => recordUrl(pack, path));
  const onerror = async () => {
    const next = places.shift();
    if (next) return (image.src = next);
    const cause = await Promise.any(packs.map((pack) => probe(pack, path))).then(
      () => "The browser cannot show this file.",
      ({ errors }) => `It cannot be fetched: ${errors[0].message}`,
    );
    image.replaceWith(el("small", { class: "faint" }, cause));
  };
  const image = el("img", { src: places.shift(), alt: "", loading: "lazy", decoding: "async", onerror });
  // A browser shows only a file's first page.
  const onFirstPage = faces.filter(({ page }) => (page ?? 1) === 1);
  const marks = onFirstPage.map(({ x, y, w, h, landmarks }) => [
    svg("rect", { x, y, width: w, height: h }),
    Object.values(landmarks ?? {}).map(([cx, cy]) => svg("circle", { cx, cy, r: w / 30 })),
  ]);
  return el(
    "span",
    { class: "photo" },
    image,
    svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" }, marks),
  );
}

/**
 * Shows one photo large. The arrow keys go through the list.
 * @param {Job} job
 * @param {AbortSignal} signal
 */
function closeUp(job, signal) {
  /** @type {Photo[]} */
  let photos = [];
  let index = 0;
  const body = el("div");
  /** @param {number} wanted */
  const go = (wanted) => {
    const photo = photos[(index = (wanted + photos.length) % photos.length)];
    const rows = photo.faces.map(({ x, y, w, h, score }) => [x, y, w, h, score]);
    body.replaceChildren(
      picture(job, photo),
      el("h2", {}, photo.key),
      el("p", {}, `${photo.width} by ${photo.height} pixels, ${counted(rows.length, "faces")}`),
      rows.length > 0 ? table(["Left", "Top", "Width", "Height", "Score"], rows) : "",
    );
  };
  const anyIndex = () => Math.floor(Math.random() * photos.length);
  /** @param {KeyboardEvent} event */
  const onkeydown = ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") go(index + (key === "ArrowLeft" ? -1 : 1));
  };
  const turns = [
    button("Previous", () => go(index - 1)),
    button("Next", () => go(index + 1)),
    button("Random", () => go(anyIndex())),
  ];
  /** @type {HTMLDialogElement} */
  const dialog = el(
    "dialog",
    { onkeydown, onclose: () => history.state === OPEN && history.back(), "aria-label": "Photo" },
    el(
      "div",
      { class: "row" },
      turns,
      button("Close", () => dialog.close()),
    ),
    body,
  );
  addEventListener("popstate", () => dialog.close(), { signal });
  return {
    dialog,
    /**
     * @param {Photo[]} list
     * @param {number} [at] Any, if left out.
     */
    open(list, at) {
      photos = list;
      if (photos.length === 0) return;
      go(at ?? anyIndex());
      history.pushState(OPEN, "");
      dialog.showModal();
    },
  };
}

/**
 * @param {HTMLElement} panel
 * @param {Job} job
 * @param {Visit} visit
 */
export async function showGallery(panel, job, { signal }) {
  const { lines, remark } = await readLines(job.result ?? "", "faces.jsonl", MAX_BYTES, signal);
  /** @type {Photo[]} */
  const all = lines.map((line) => JSON.parse(line));
  let chosen = all;
  const [grid, large] = [el("div", { class: "photos" }), closeUp(job, signal)];
  const pages = pager(PHOTOS_ON_PAGE, "photos", (/** @type {Photo[]} */ shown, first) => {
    const card = (/** @type {Photo} */ photo, /** @type {number} */ index) => {
      const facts = `${counted(photo.faces.length, "faces")}, ${photo.width} by ${photo.height}`;
      const captions = [el("span", {}, photo.key), el("span", { class: "faint" }, facts)];
      return el(
        "button",
        { type: "button", onclick: () => large.open(chosen, first + index) },
        picture(job, photo),
        captions,
      );
    };
    grid.replaceChildren(...shown.map(card));
  });
  const oninput = () => {
    const [text, least] = [name.value.toLowerCase(), Number(score.value)];
    const scored =
      least > 0 ? all.map((photo) => ({ ...photo, faces: photo.faces.filter((face) => face.score >= least) })) : all;
    chosen = scored.filter((photo) => SHOWN[kind.value](photo) && photo.key.toLowerCase().includes(text));
    if (order.selectedIndex > 0) chosen.sort((left, right) => right.faces.length - left.faces.length);
    pages.show(chosen);
  };
  const choice = (/** @type {string[]} */ names) =>
    el(
      "select",
      { oninput },
      names.map((text) => el("option", {}, text)),
    );
  const [name, score] = [
    el("input", { type: "search", oninput }),
    el("input", { type: "number", min: 0, step: "any", oninput }),
  ];
  const [kind, order] = [choice(Object.keys(SHOWN)), choice(["Name", "Most faces"])];
  const fields = Object.entries({ Name: name, Show: kind, "Lowest score": score, Order: order });
  const filters = fields.map(([label, field]) => el("label", {}, `${label} `, field));
  const controls = el(
    "div",
    { class: "row" },
    filters,
    button("Random photo", () => large.open(chosen)),
  );
  panel.append(section("Photos", controls, grid, pages.element, el("p", { class: "faint" }, remark)), large.dialog);
  oninput();
}
