// The mesh, live: its nodes, their load and disks, and the health of its copies.

import { act, get, live } from "./api.js";
import { COLOURS, addChart } from "./charts.js";
import { actionButton, badge, el, section, table, update } from "./dom.js";
import { jobTable } from "./jobs.js";
import { bytes, counted, nodeName, sum } from "./words.js";

const LOAD_MS = 120_000;

/** @param {Member} node */
const isUp = (node) => node.state !== "dead";
/** @param {Member} node It also counts the tasks that it has ready, and those that need no slot. */
const busySlots = (node) => Math.min(node.busy, node.slots);

/** @param {Member[]} nodes */
function figures(nodes) {
  const up = nodes.filter(isUp);
  const busy = sum(up.map(busySlots));
  const named = [
    ["Nodes up", `${up.length} of ${nodes.length}`],
    ["Slots busy", `${busy} of ${sum(up.map((node) => node.slots))}`],
    ["GPUs", sum(up.map((node) => node.gpus.length))],
    ["Stored", bytes(sum(nodes.map((node) => node.stored_bytes)))],
  ];
  return named.map(([name, value]) =>
    el("div", { class: "figure" }, el("span", { class: "faint" }, name), el("strong", {}, value)),
  );
}

/** @param {Member[]} nodes */
function replication(nodes) {
  const storing = nodes.filter((node) => node.storage_bytes > 0);
  const down = storing.filter((node) => !isUp(node)).map((node) => nodeName(nodes, node.id));
  const causes = new Set(nodes.flatMap((node) => node.upkeep_waiting_for ?? []));
  const lines = [...causes].map((cause) => el("p", { class: "warn" }, `Repair and clean-up: ${cause}.`));
  if (down.length > 0) {
    const text = `Down: ${down.join(", ")}. Their data has fewer copies until they return, or until the repair delay has passed.`;
    lines.unshift(el("p", { class: "bad" }, text));
  } else if (storing.length < 2) {
    lines.unshift(el("p", { class: "warn" }, "Fewer than two nodes store data, so nothing has a second copy."));
  }
  return lines.length > 0
    ? lines
    : el("p", { class: "good" }, `All ${storing.length} storing nodes are up, and none reports a missing copy.`);
}

/**
 * @param {Member[]} nodes
 * @param {Member} node
 */
function nodeRow(nodes, node) {
  const [verb, text] = node.state === "draining" ? ["resume", "Resume"] : ["drain", "Drain"];
  const room = node.stored_bytes + (node.free_storage_bytes ?? 0);
  return [
    [
      node.name,
      node.self && " (this)",
      el("small", {}, node.id, node.rented && ", rented"),
      Object.entries(node.labels).map((pair) => el("small", {}, pair.join("="))),
    ],
    [badge(node.state), node.leaving && el("small", {}, "leaving")],
    [counted(node.slots, "slots"), node.gpus.map((gpu) => el("small", {}, gpu))],
    [
      el("progress", { value: busySlots(node), max: Math.max(node.slots, 1), "aria-label": "Load" }),
      el("small", {}, `${busySlots(node)} busy, ${node.queued.toLocaleString("en")} queued`),
    ],
    node.storage_bytes > 0
      ? [
          el("progress", { value: node.stored_bytes, max: room, "aria-label": "Disk" }),
          el("small", {}, `${bytes(node.stored_bytes)} of ${bytes(room)}`),
        ]
      : el("small", {}, "keeps no replicas"),
    node.free_memory_bytes !== null && isUp(node) && bytes(node.free_memory_bytes),
    isUp(node) && actionButton(text, () => act(`nodes/${node.id}/${verb}`), `${text} ${nodeName(nodes, node.id)}`),
  ];
}

/**
 * Returns a function that adds a reading.
 * @param {HTMLElement} frame
 * @param {AbortSignal} signal
 */
function loadChart(frame, signal) {
  const series = [
    { label: "Tasks running", borderColor: COLOURS.blue, backgroundColor: COLOURS.blue, yAxisID: "y", data: [] },
    {
      label: "Tasks queued (right)",
      borderColor: COLOURS.orange,
      backgroundColor: COLOURS.orange,
      yAxisID: "queued",
      data: [],
    },
  ];
  const counts = { beginAtZero: true, suggestedMax: 2, ticks: { precision: 0 } };
  const chart = addChart(
    frame,
    "The load of the last two minutes",
    {
      type: "line",
      data: { datasets: series },
      options: {
        elements: { point: { radius: 0 }, line: { borderWidth: 2 } },
        scales: {
          x: {
            type: "linear",
            min: -LOAD_MS / 1000,
            max: 0,
            ticks: { callback: (at) => (at ? `${-at} s ago` : "now") },
          },
          y: counts,
          queued: { ...counts, position: "right", grid: { display: false } },
        },
      },
    },
    signal,
  );
  /** @type {{at: number, values: number[]}[]} */
  let readings = [];
  return (/** @type {Member[]} */ nodes) => {
    const values = [sum(nodes.map(busySlots)), sum(nodes.map((node) => node.queued))];
    const now = performance.now();
    readings = [...readings.filter(({ at }) => now - at < LOAD_MS), { at: now, values }];
    chart?.data.datasets.forEach((dataset, index) => {
      dataset.data = readings.map((reading) => ({ x: (reading.at - now) / 1000, y: reading.values[index] }));
    });
    chart?.update();
  };
}

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export async function meshPage(main, { signal }) {
  const [top, details, frame] = [
    el("div", { class: "figures" }),
    el("div", { class: "stack" }),
    el("div", { class: "chart" }),
  ];
  main.append(el("h1", {}, "Mesh"), top, details, section("Load", frame));
  const addReading = loadChart(frame, signal);
  await live(signal, async () => {
    /** @type {[Member[], Job[]]} */
    const [members, jobs] = await Promise.all([get("nodes", signal), get("jobs?limit=5", signal)]);
    const nodes = members.filter((node) => node.state !== "left");
    const growth = nodes.map((node) => node.growth && el("p", { class: "faint" }, `Growth: ${node.growth}.`));
    const rows = nodes.map((node) => nodeRow(nodes, node));
    update(top, figures(nodes));
    update(
      details,
      section(
        "Nodes",
        table(
          ["Node", "State", "Devices", "Load", "Disk", "Free memory", "Work"],
          rows,
          nodes.map((node) => node.id),
        ),
        growth,
      ),
      section("Replication", replication(nodes)),
      section("Latest jobs", jobTable(jobs)),
    );
    addReading(nodes);
  });
}
