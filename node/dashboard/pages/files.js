// Packs, and their files to download.

import { complain, get, packRoute, recordUrl } from "./api.js";
import { button, el, link, section, table } from "./dom.js";
import { bytes } from "./words.js";

const FILES_ON_PAGE = "200";

/**
 * @param {HTMLElement} panel
 * @param {string} pack
 * @param {Record<string, string>} home The place that shows its top folder.
 * @param {Visit} visit
 */
export async function showFiles(panel, pack, home, { place, signal }) {
  const prefix = place.get("folder") ?? "";
  const parts = prefix.split("/").slice(0, -1);
  const trail = parts.map((part, index) => [
    " / ",
    link({ ...home, folder: `${parts.slice(0, index + 1).join("/")}/` }, part),
  ]);
  /** @type {Content[][]} */
  const rows = [];
  let from = "";
  const list = el("div");
  const more = button("More", () => load().catch(complain));
  const load = async () => {
    /** @type {RecordPage} */
    const page = await get(packRoute(pack, "records", { prefix, from, folders: "true", limit: FILES_ON_PAGE }), signal);
    rows.push(...page.folders.map((folder) => [link({ ...home, folder }, folder.slice(prefix.length)), ""]));
    rows.push(
      ...page.records.map(({ key, size }) => [
        el("a", { href: recordUrl(pack, key), download: "" }, key.slice(prefix.length)),
        bytes(size),
      ]),
    );
    [from, more.hidden] = [page.next ?? "", page.next === null];
    list.replaceChildren(table(["Name", "Size"], rows));
  };
  await load();
  const whole = el("p", { class: "faint" }, "For all of them: ", el("code", {}, `meshctl get ${pack} --out DIR`));
  panel.append(section("Files", el("p", {}, link(home, "Top"), trail), list, more, whole));
}

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export async function packsPage(main, visit) {
  /** @type {Pack[]} */
  const packs = await get("packs", visit.signal);
  const open = packs.find((pack) => pack.id === visit.place.get("pack"));
  main.append(el("h1", {}, open ? (open.name ?? open.id) : "Packs"));
  if (open) return showFiles(main, open.id, { page: "packs", pack: open.id }, visit);
  const rows = packs.map(({ id, name, records, size, replicas }) => [
    link({ page: "packs", pack: id }, name ?? id.slice(0, 16)),
    records.toLocaleString("en"),
    bytes(size),
    replicas,
  ]);
  main.append(
    section(
      "What meshctl put has stored",
      rows.length > 0 ? table(["Name", "Records", "Size", "Copies"], rows) : "There is nothing yet.",
    ),
  );
}
