// The list of jobs.

import { act, get, live } from "./api.js";
import { actionButton, badge, el, link, section, table, update } from "./dom.js";
import { duration } from "./words.js";

const LISTED = 200;
const STATES = ["waiting", "running", "done", "failed", "cancelled"];

/** @param {Job} job */
export function jobBadge({ state, records: { failed, total } }) {
  if (state !== "done" || failed === 0) return badge(state);
  return el("span", { class: `state ${failed >= total ? "bad" : "warn"}` }, "done, with failures");
}

/** @param {Job} job */
export function hasEnded(job) {
  return job.state !== "waiting" && job.state !== "running";
}

/** @param {Job} job */
export function progress(job) {
  const { done, total, failed } = job.records;
  const percent = job.state === "done" ? 100 : (job.percent ?? (100 * done) / Math.max(total, 1));
  const records = `${done.toLocaleString("en")} of ${total.toLocaleString("en")} records`;
  const step = hasEnded(job) ? "" : `: ${job.steps.at(-1)}`;
  const text = job.percent === null ? records : `${percent}%${step}`;
  return [
    el("progress", { value: percent, max: 100, "aria-label": "Progress" }),
    el("small", {}, text, failed > 0 && el("span", { class: "bad" }, `, ${failed.toLocaleString("en")} failed`)),
  ];
}

/** @param {Job} job */
export function jobName({ workload, title }) {
  return `${workload} ${title}`;
}

/** @param {Job} job */
export function cancelButton(job) {
  const cancel = () => confirm(`Cancel job ${job.id}?\n\n${jobName(job)}`) && act(`jobs/${job.id}/cancel`);
  return !hasEnded(job) && actionButton("Cancel", cancel, `Cancel job ${job.id}`);
}

/** @param {Job} job */
export function retryButton(job) {
  const retry = async () => {
    const response = await act(`jobs/${job.id}/retry`);
    if (response) location.hash = `job=${(await response.json()).id}`;
  };
  const isWhole = job.state === "done" && job.records.failed === 0;
  return hasEnded(job) && !isWhole && actionButton("Retry", retry, `Retry job ${job.id}`);
}

/** @param {Job[]} jobs Oldest first. */
export function jobTable(jobs) {
  if (jobs.length === 0)
    return el("p", {}, "There are none yet. Start one with ", el("code", {}, "meshctl submit"), ".");
  const newest = jobs.toReversed();
  const rows = newest.map((job) => [
    [link({ job: job.id }, jobName(job)), el("small", {}, job.id)],
    jobBadge(job),
    progress(job),
    [duration(job.elapsed_ms), el("small", {}, new Date(job.submitted_unix_ms).toLocaleString())],
    cancelButton(job),
  ]);
  const keys = newest.map((job) => job.id);
  return table(["Job", "State", "Progress", "Time", "Stop"], rows, keys);
}

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export async function jobsPage(main, { place, signal }) {
  const chosen = () => Object.entries(fields).flatMap(([name, { value }]) => (value ? [[name, value]] : []));
  const oninput = () => {
    history.replaceState(null, "", `#${new URLSearchParams([["page", "jobs"], ...chosen()])}`);
    dispatchEvent(new Event("acted"));
  };
  const states = STATES.map((state) => el("option", { value: state, selected: state === place.get("state") }, state));
  const fields = {
    state: el("select", { oninput }, el("option", { value: "" }, "any"), states),
    title: el("input", { type: "search", oninput, value: place.get("title") ?? "" }),
  };
  const [filters, list] = [
    [el("label", {}, "State ", fields.state), el("label", {}, "Title ", fields.title)],
    el("div"),
  ];
  main.append(el("h1", {}, "Jobs"), el("div", { class: "row" }, filters), list);
  await live(signal, async () => {
    const filter = chosen();
    /** @type {Job[]} */
    const jobs = await get(`jobs?${new URLSearchParams([["limit", `${LISTED}`], ...filter])}`, signal);
    const title = jobs.length < LISTED ? "Newest first" : `The newest ${LISTED}; meshctl jobs lists all`;
    update(list, section(title, jobs.length === 0 && filter.length > 0 ? "No job fits." : jobTable(jobs)));
  });
}
