// The start of what a job's commands printed.

import { complain, get, packRoute, readLines } from "./api.js";
import { el, section, terminal } from "./dom.js";
import { download } from "./files.js";
import { bytes } from "./words.js";

const OUTPUT_BYTES = 128 << 10;

/**
 * @param {string} prefix Of the files that hold it.
 * @returns {Viewer}
 */
export function outputViewer(prefix) {
  return async (panel, job, { signal }) => {
    const pack = job.result ?? "";
    /** @type {RecordPage} */
    const { records } = await get(packRoute(pack, "records", { prefix }), signal);
    const parts = records.filter(({ size }) => size > 0);
    if (parts.length === 0) return panel.append(section("Output", "It is empty. Files has the rest of the result."));
    const body = el("div");
    const choose = async () => {
      const key = choice.value;
      body.replaceChildren();
      const { lines, remark } = await readLines(pack, key, OUTPUT_BYTES, signal);
      if (key !== choice.value) return;
      // A part has an ending only if it is compressed.
      if (key.includes(".") || lines.some((line) => line.includes("\0"))) {
        body.replaceChildren(el("p", {}, "It is compressed, or is not text. ", download(pack, key, `Download ${key}`)));
      } else body.replaceChildren(terminal(lines.join("\n")), el("p", { class: "faint" }, remark));
    };
    const options = parts.map(({ key, size }) => el("option", { value: key }, `${key}, ${bytes(size)}`));
    const choice = el("select", { onchange: () => choose().catch(complain) }, options);
    panel.append(section("Output", el("p", { hidden: parts.length < 2 }, el("label", {}, "Part ", choice)), body));
    await choose();
  };
}
