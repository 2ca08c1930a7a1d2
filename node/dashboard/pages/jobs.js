// The list of jobs.

import { act, get, live } from "./api.js";
import { badge, button, el, link, section, table, update } from "./dom.js";
import { duration } from "./words.js";

const LISTED = 200;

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
export function cancelButton(job) {
  const cancel = () => confirm(`Cancel job ${job.id}?`) && act(`jobs/${job.id}/cancel`);
  return !hasEnded(job) && button("Cancel", cancel, `Cancel job ${job.id}`);
}

/** @param {Job[]} jobs Oldest first. */
export function jobTable(jobs) {
  if (jobs.length === 0)
    return el("p", {}, "There are none yet. Start one with ", el("code", {}, "meshctl submit"), ".");
  const rows = jobs
    .toReversed()
    .map((job) => [
      [link({ job: job.id }, `${job.workload} ${job.title}`), el("small", {}, job.id)],
      jobBadge(job),
      progress(job),
      [duration(job.elapsed_ms), el("small", {}, new Date(job.submitted_unix_ms).toLocaleString())],
      cancelButton(job),
    ]);
  return table(["Job", "State", "Progress", "Time", "Stop"], rows);
}

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export async function jobsPage(main, { signal }) {
  await live(signal, async () => {
    /** @type {Job[]} */
    const jobs = await get(`jobs?limit=${LISTED}`, signal);
    const title = jobs.length < LISTED ? "Newest first" : `The newest ${LISTED}; meshctl jobs lists all`;
    update(main, el("h1", {}, "Jobs"), section(title, jobTable(jobs)));
  });
}
