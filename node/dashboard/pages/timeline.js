// When and where a job's tasks ran, with its steals and merges.

import { get, live } from "./api.js";
import { COLOURS, addChart } from "./charts.js";
import { el, section, table, update } from "./dom.js";
import { hasEnded } from "./jobs.js";
import { counted, duration, nodeName, sum } from "./words.js";

/** @type {[Bar["kind"], string, string][]} The first is drawn on top. */
const KINDS = [
  ["merge", "Merges", COLOURS.purple],
  ["plan", "Plans", COLOURS.grey],
  ["stolen", "Stolen tasks", COLOURS.orange],
  ["map", "Own tasks", COLOURS.blue],
];
const ROW_PIXELS = 26;
const MAX_PIXELS = 8000;

/**
 * Tasks that ran side by side get rows of their own. Bars of many tasks overlap anyway, and share one.
 * @param {string} device
 * @param {Bar[]} bars
 */
function placeInRows(device, bars) {
  const areSingle = bars.every((bar) => bar.tasks === 1);
  /** @type {number[]} */
  const ends = [];
  return bars
    .toSorted((left, right) => left.start_ms - right.start_ms)
    .map((bar) => {
      // A task's times are rounded, and are known only to within a message's delay.
      const free = areSingle ? ends.findIndex((end) => end <= bar.start_ms + 5) : 0;
      const row = free < 0 ? ends.length : free;
      ends[row] = bar.end_ms;
      return { bar, x: [bar.start_ms, bar.end_ms], y: row > 0 ? `${device} (${row + 1})` : device };
    });
}

/**
 * @param {HTMLElement} panel
 * @param {Job} job
 * @param {Visit} visit
 */
export async function showTimeline(panel, { id }, { signal }) {
  const [frame, totals] = [el("div", { class: "chart" }), el("div")];
  panel.append(section("Finished tasks, by node and device", frame, totals));
  /** @param {{raw: any}} item */
  const label = ({ raw: { bar } }) =>
    `${counted(bar.tasks, "tasks")}, ${duration(bar.start_ms)} to ${duration(bar.end_ms)}`;
  const look = { grouped: false, minBarLength: 4, borderWidth: 1, borderSkipped: false, barPercentage: 1, data: [] };
  const chart = addChart(
    frame,
    "A timeline of the tasks that the table below counts",
    {
      type: "bar",
      data: {
        datasets: KINDS.map(([, name, colour]) => ({
          ...look,
          label: name,
          backgroundColor: `${colour}cc`,
          borderColor: colour,
        })),
      },
      options: {
        indexAxis: "y",
        plugins: { tooltip: { callbacks: { label } } },
        scales: {
          x: { min: 0, ticks: { precision: 0, callback: (ms) => duration(Number(ms)) } },
          y: { grid: { display: false } },
        },
      },
    },
    signal,
  );
  await live(signal, async () => {
    /** @type {[Job, Member[]]} */
    const [job, members] = await Promise.all([get(`jobs/${id}`, signal), get("nodes", signal)]);
    /** @type {Bar[]} */
    const bars = await get(`jobs/${id}/timeline`, signal);
    const tracks = [...Map.groupBy(bars, (bar) => `${bar.node} ${bar.device}`).values()];
    const nameOf = (/** @type {Bar[]} */ [{ node, device }]) => `${nodeName(members, node)} ${device}`;
    const placed = tracks.flatMap((own) => placeInRows(nameOf(own), own));
    const counts = (/** @type {Bar[]} */ own) =>
      KINDS.toReversed().map(([kind]) => sum(own.filter((bar) => bar.kind === kind).map((bar) => bar.tasks)));
    const headings = ["Device", ...KINDS.toReversed().map(([, name]) => name)];
    update(
      totals,
      table(
        headings,
        tracks.map((own) => [nameOf(own), ...counts(own)]),
      ),
    );
    if (chart) {
      chart.data.labels = [...new Set(placed.map(({ y }) => y))];
      chart.data.datasets.forEach((dataset, index) => {
        dataset.data = placed.filter(({ bar }) => bar.kind === KINDS[index][0]);
      });
      frame.style.height = `${Math.min(MAX_PIXELS, 110 + ROW_PIXELS * chart.data.labels.length)}px`;
      chart.update();
    }
    return !hasEnded(job);
  });
}
