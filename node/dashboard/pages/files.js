// Packs, and their files to download.

import { complain, get, live, packRoute, probe, recordUrl } from "./api.js";
import { button, el, link, section, table, update } from "./dom.js";
import { bytes } from "./words.js";

const FILES_ON_PAGE = "200";

/**
 * @param {string} pack
 * @param {string} key
 * @param {string} text
 */
export function download(pack, key, text) {
  const onclick = () => probe(pack, key).catch((error) => complain(explained(error, `${key} was not downloaded`)));
  return el("a", { href: recordUrl(pack, key), download: "", onclick }, text);
}

/** @type {(error: Error, what: string) => Error} */
const explained = (error, what) => Object.assign(error, { message: `${what}: ${error.message}` });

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
    const asked = from;
    /** @type {RecordPage} */
    const page = await get(packRoute(pack, "records", { prefix, from, folders: "true", limit: FILES_ON_PAGE }), signal);
    // A second click may have asked for the same page.
    if (asked !== from) return;
    rows.push(...page.folders.map((folder) => [link({ ...home, folder }, folder.slice(prefix.length)), ""]));
    rows.push(...page.records.map(({ key, size }) => [download(pack, key, key.slice(prefix.length)), bytes(size)]));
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
  const [id, name] = ["pack", "name"].map((field) => visit.place.get(field));
  if (id) {
    main.append(el("h1", {}, name ?? id));
    return showFiles(main, id, { page: "packs", pack: id, ...(name && { name }) }, visit);
  }
  await live(visit.signal, async () => {
    /** @type {Pack[]} */
    const packs = await get("packs", visit.signal);
    const rows = packs.map(({ id, name, records, size, replicas }) => [
      link({ page: "packs", pack: id, ...(name && { name }) }, name ?? id.slice(0, 16)),
      records.toLocaleString("en"),
      bytes(size),
      replicas,
    ]);
    const keys = packs.map((pack) => `${pack.id} ${pack.name}`);
    const list = rows.length > 0 ? table(["Name", "Records", "Size", "Copies"], rows, keys) : "There is nothing yet.";
    update(main, el("h1", {}, "Packs"), section("What meshctl put has stored", list));
  });
}
