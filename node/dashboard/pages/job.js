// One job: its state, and a tab for each way to look at it.

import { complain, get, live, readLines } from "./api.js";
import { el, link, pager, section, table, update } from "./dom.js";
import { showFiles } from "./files.js";
import { showGallery } from "./gallery.js";
import { cancelButton, hasEnded, jobBadge, progress } from "./jobs.js";
import { showMap } from "./map.js";
import { showTimeline } from "./timeline.js";
import { showTrees } from "./trees.js";
import { counted, duration } from "./words.js";

const OUTPUT_BYTES = 128 << 10;
const ERROR_BYTES = 16 << 20;
const ERRORS_ON_PAGE = 50;

/** @typedef {(panel: HTMLElement, job: Job, visit: Visit) => Promise<void>} Viewer */

/** @type {Record<string, [string, Viewer]>} By the first word of the workload's name. */
const VIEWERS = {
  faces: ["Photos", showGallery],
  terrain: ["Map", showMap],
  drone: ["Map", showMap],
  parse: ["Trees", showTrees],
  exec: ["Output", outputViewer("stdout")],
  stream: ["Output", outputViewer("part-00000")],
};

/**
 * @param {string} key
 * @returns {Viewer}
 */
function outputViewer(key) {
  return async (panel, job, { signal }) => {
    const { lines, remark } = await readLines(job.result ?? "", key, OUTPUT_BYTES, signal);
    panel.append(
      section(key, el("pre", { tabindex: 0 }, lines.join("\n") || "It is empty."), el("p", { class: "faint" }, remark)),
    );
  };
}

/** @type {Viewer} */
async function showErrors(panel, job, { signal }) {
  const { lines, remark } = await readLines(job.result ?? "", "errors.jsonl", ERROR_BYTES, signal);
  const list = el("div");
  const pages = pager(ERRORS_ON_PAGE, "records", (/** @type {string[]} */ shown) => {
    const errors = shown.map((line) => JSON.parse(line));
    list.replaceChildren(
      table(
        ["Record", "Error"],
        errors.map(({ key, error }) => [key, el("pre", {}, error)]),
      ),
    );
  });
  pages.show(lines);
  panel.append(section("Records that failed", list, pages.element, el("p", { class: "faint" }, remark)));
}

/** @type {Viewer} */
async function showLog(panel, { id }, { signal }) {
  await live(signal, async () => {
    /** @type {Job} */
    const job = await get(`jobs/${id}`, signal);
    const text = (/** @type {string[]} */ lines) => el("pre", { tabindex: 0 }, lines.join("\n") || "There is nothing.");
    const steps = job.steps.map((step) => `Step: ${step}`);
    update(
      panel,
      section("Log", text([...steps, ...job.log])),
      section("The last of its standard error", text(job.stderr.lines)),
    );
    return !hasEnded(job);
  });
}

/**
 * @param {Job} job
 * @returns {[string, Viewer][]} The first is shown unless another is asked for.
 */
function tabsOf(job) {
  const viewer = job.state === "done" && Object.entries(VIEWERS).find(([name]) => name === job.workload.split("-")[0]);
  /** @type {Viewer} */
  const files = (panel, { id, result }, visit) => showFiles(panel, result ?? "", { job: id, tab: "files" }, visit);
  /** @type {([string, Viewer] | false | undefined)[]} */
  const tabs = [
    viewer && viewer[1],
    ["Timeline", showTimeline],
    ["Log", showLog],
    job.result !== null && job.records.failed > 0 && ["Errors", showErrors],
    job.result !== null && ["Files", files],
  ];
  return tabs.flatMap((tab) => (tab ? [tab] : []));
}

/** @param {Job} job */
function summary(job) {
  const facts = [
    `job ${job.id}`,
    duration(job.elapsed_ms),
    `${job.tasks.done.toLocaleString("en")} of ${counted(job.tasks.total, "tasks")}`,
    job.tasks.cached > 0 && `${job.tasks.cached.toLocaleString("en")} from the cache`,
    ...Object.entries(job.tallies).map(([name, count]) => `${name}: ${count.toLocaleString("en")}`),
    job.result_copies !== null && `copies: ${job.result_copies}`,
  ];
  const why = job.waiting_for
    ? el("p", { class: "warn" }, `Why it waits: ${job.waiting_for}`)
    : el("p", {}, "Nothing holds it up.");
  return [
    el("div", { class: "row" }, el("h1", {}, `${job.workload} ${job.title}`), jobBadge(job), cancelButton(job)),
    el("div", {}, progress(job)),
    el("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    hasEnded(job) ? job.error && el("p", { class: "bad" }, job.error) : why,
  ];
}

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export async function jobPage(main, { place, signal }) {
  const [head, nav] = [el("section"), el("nav", { "aria-label": "Views of the job" })];
  let [panel, shown, closing] = [el("div"), "", new AbortController()];
  main.append(head, nav, panel);
  await live(signal, async () => {
    /** @type {Job} */
    const job = await get(`jobs/${encodeURIComponent(place.get("job") ?? "")}`, signal);
    const tabs = tabsOf(job);
    const [name, viewer] = tabs.find(([title]) => title.toLowerCase() === place.get("tab")) ?? tabs[0];
    update(head, summary(job));
    update(
      nav,
      tabs.map(([title]) => link({ job: job.id, tab: title.toLowerCase() }, title, title === name)),
    );
    if (name !== shown) {
      closing.abort();
      const fresh = el("div", { class: "stack" });
      panel.replaceWith(fresh);
      [panel, shown, closing] = [fresh, name, new AbortController()];
      viewer(panel, job, { place, signal: AbortSignal.any([signal, closing.signal]) }).catch(complain);
    }
    return !hasEnded(job);
  });
}
