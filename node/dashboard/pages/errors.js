// The records that failed: from a job's result, or from its tasks' outputs while it has none.

import { call, live, readLines } from "./api.js";
import { el, pager, section, table, terminal, update } from "./dom.js";

const ERROR_BYTES = 16 << 20;
const ERRORS_ON_PAGE = 50;
const MAX_WHILE_RUNNING = 1000;

/** @param {Failure} failure */
function row({ key, error, stdout, stderr }) {
  const streams = Object.entries({ "Standard error": stderr, "Standard output": stdout });
  // The error may already quote all that there is.
  const said = streams.map(
    ([name, text]) => !!text && !error.includes(text.trim()) && [el("small", {}, `${name} ends with`), terminal(text)],
  );
  return [key, [terminal(error), said]];
}

/** @type {Viewer} */
export async function showErrors(panel, job, { signal }) {
  const [list, note] = [el("div"), el("p", { class: "faint" })];
  const pages = pager(ERRORS_ON_PAGE, "records", (/** @type {Failure[]} */ shown) =>
    update(list, table(["Record", "Error"], shown.map(row))),
  );
  panel.append(section("Records that failed", list, pages.element, note));
  if (job.result !== null) {
    const { lines, remark } = await readLines(job.result, "errors.jsonl", ERROR_BYTES, signal);
    note.textContent = remark;
    return pages.show(lines.map((line) => JSON.parse(line)));
  }
  note.textContent = `These are the first ${MAX_WHILE_RUNNING.toLocaleString("en")} at most, of the tasks that have ended.`;
  let [cursor, room] = [null, MAX_WHILE_RUNNING];
  await live(signal, async () => {
    for (let isBehind = true; isBehind && room > 0;) {
      const asked = { method: "POST", headers: { "content-type": "application/json" }, signal };
      const page = await (await call(`jobs/${job.id}/failures`, { ...asked, body: JSON.stringify({ cursor }) })).json();
      pages.add(page.failures.slice(0, room));
      [cursor, room, isBehind] = [page.cursor, room - page.failures.length, !page.caught_up];
    }
    return room > 0;
  });
}
