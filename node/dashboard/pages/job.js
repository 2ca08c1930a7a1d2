// One job: its state, and a tab for each way to look at it.

import { complain, get, live } from "./api.js";
import { el, link, section, table, terminal, update } from "./dom.js";
import { showErrors } from "./errors.js";
import { showFiles } from "./files.js";
import { showGallery } from "./gallery.js";
import { cancelButton, hasEnded, jobBadge, jobName, progress, retryButton } from "./jobs.js";
import { showMap } from "./map.js";
import { outputViewer } from "./output.js";
import { showTimeline } from "./timeline.js";
import { showTrees } from "./trees.js";
import { counted, duration, nodeName, shellWords } from "./words.js";

/** These list their failures while they run. */
const INCREMENTAL = ["exec", "faces"];

/** @type {Record<string, [string, Viewer]>} By the first word of the workload's name. */
const VIEWERS = {
  faces: ["Photos", showGallery],
  terrain: ["Map", showMap],
  drone: ["Map", showMap],
  parse: ["Trees", showTrees],
  exec: ["Output", outputViewer("stdout")],
  stream: ["Output", outputViewer("part-")],
};

/** @type {Viewer} */
async function showLog(panel, { id }, { signal }) {
  await live(signal, async () => {
    /** @type {Job} */
    const job = await get(`jobs/${id}`, signal);
    const text = (/** @type {string[]} */ lines) => terminal(lines.join("\n") || "There is nothing.");
    const boxes = () => [...panel.querySelectorAll("pre")];
    // One that the user has scrolled back stays where it is.
    const held = boxes().filter((box) => box.scrollTop + box.clientHeight < box.scrollHeight - 4);
    update(
      panel,
      section("Log", text([...job.steps.map((step) => `Step: ${step}`), ...job.log])),
      section("The last of its standard error", text(job.stderr.lines)),
    );
    for (const box of boxes()) if (!held.includes(box)) box.scrollTop = box.scrollHeight;
    return !hasEnded(job);
  });
}

/** @type {Viewer} */
async function showRunning(panel, { id }, { signal }) {
  await live(signal, async () => {
    /** @type {[Job, Member[]]} */
    const [{ running }, members] = await Promise.all([get(`jobs/${id}`, signal), get("nodes", signal)]);
    const rows = running.map(({ key, task, node, elapsed_ms }) => [
      key ?? `task ${task}`,
      nodeName(members, node),
      duration(elapsed_ms),
    ]);
    const list =
      rows.length > 0 ? table(["Record", "Node", "So far"], rows) : "Nothing has run for long enough to show.";
    update(panel, section("Running now, the longest first", list));
  });
}

/** @type {Viewer} */
async function showSettings(panel, { params }) {
  const command = params?.command ?? [];
  if (command.length > 0) panel.append(section("Command", terminal(shellWords(command))));
  panel.append(section("Parameters", terminal(JSON.stringify(params, null, 2))));
}

/**
 * @param {Job} job
 * @returns {[string, Viewer][]} The first is shown unless another is asked for.
 */
function tabsOf(job) {
  const [hasResult, { done, failed }] = [job.result !== null, job.records];
  const isViewed = job.state === "done" || (hasResult && INCREMENTAL.includes(job.workload));
  const viewer = isViewed && Object.entries(VIEWERS).find(([name]) => name === job.workload.split("-")[0]);
  /** @type {[string, Viewer] | false} */
  const errors = failed > 0 &&
    (hasResult || (!hasEnded(job) && INCREMENTAL.includes(job.workload))) && ["Errors", showErrors];
  const opensOnErrors = job.state === "failed" || (job.state === "done" && failed >= done);
  /** @type {Viewer} */
  const files = (panel, { id, result }, visit) => showFiles(panel, result ?? "", { job: id, tab: "files" }, visit);
  /** @type {([string, Viewer] | false | undefined)[]} */
  const tabs = [
    opensOnErrors && errors,
    viewer && viewer[1],
    ["Timeline", showTimeline],
    !hasEnded(job) && ["Running", showRunning],
    ["Log", showLog],
    !opensOnErrors && errors,
    hasResult && ["Files", files],
    ["Settings", showSettings],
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
    el(
      "div",
      { class: "row" },
      el("h1", {}, jobName(job)),
      jobBadge(job),
      el("span", { "data-key": `${hasEnded(job)}` }, cancelButton(job), retryButton(job)),
    ),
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
    // Errors come from elsewhere once there is a result.
    const view = name === "Errors" ? `${name} ${job.result}` : name;
    if (view !== shown) {
      closing.abort();
      const fresh = el("div", { class: "stack" });
      panel.replaceWith(fresh);
      [panel, shown, closing] = [fresh, view, new AbortController()];
      viewer(panel, job, { place, signal: AbortSignal.any([signal, closing.signal]) }).catch(complain);
    }
    return !hasEnded(job) || job.salvaging;
  });
}
