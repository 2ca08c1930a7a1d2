// What the charts share. Their colours suit both a light and a dark page.

import { el } from "./dom.js";

export const COLOURS = { blue: "#3b82d6", orange: "#e08a1e", purple: "#a463d8", grey: "#8892a0" };

/**
 * Gives no chart if the program was built without the library.
 * @param {HTMLElement} frame It must be in the page.
 * @param {string} label
 * @param {import("chart.js").ChartConfiguration<"bar" | "line", any>} configuration
 * @param {AbortSignal} signal
 */
export function addChart(frame, label, configuration, signal) {
  if (typeof Chart === "undefined") {
    frame.append("This meshd was built without Chart.js.");
    return null;
  }
  Object.assign(Chart.defaults, {
    color: "#7f8998",
    borderColor: "#7f899833",
    animation: false,
    maintainAspectRatio: false,
  });
  const chart = new Chart(frame.appendChild(el("canvas", { role: "img", "aria-label": label })), configuration);
  signal.addEventListener("abort", () => chart.destroy());
  return chart;
}
