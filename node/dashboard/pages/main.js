// Signs in, and shows the page that the address names.

import { call, complain } from "./api.js";
import { el, link, section, update } from "./dom.js";
import { packsPage } from "./files.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { meshPage } from "./mesh.js";

const PAGES = { Mesh: meshPage, Jobs: jobsPage, Packs: packsPage };

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
let leaving = new AbortController();

/** @param {string} secret A pass, or the token. */
async function signIn(secret) {
  await call("session", { method: "POST", headers: { authorization: `Bearer ${secret}` } });
}

/** @param {string} [cause] */
function showSignIn(cause) {
  leaving.abort();
  find("#sign-out").hidden = true;
  const token = el("input", { type: "password", autocomplete: "off", required: true, pattern: " *[0-9a-f]+ *" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value.trim()).then(show, (error) => showSignIn(error.message));
  };
  const advice = [
    "Run ",
    el("code", {}, "meshctl view"),
    " on this node, and open its link. Or give the token from its api.json.",
  ];
  const form = el("form", { class: "row", onsubmit }, el("label", {}, "Token ", token), el("button", {}, "Sign in"));
  find("main").replaceChildren(
    section("Sign in", el("p", { class: "bad", role: "alert" }, cause), el("p", {}, advice), form),
  );
}

async function show() {
  const place = new URLSearchParams(location.hash.slice(1));
  const pass = place.get("pass");
  if (pass) {
    place.delete("pass");
    history.replaceState(null, "", `#${place}`);
    const refusal = await signIn(pass).catch((error) => error.message);
    // An old link does no harm to one who is still signed in.
    if (refusal && !(await call("nodes").catch(() => false))) return showSignIn(refusal);
  }
  leaving.abort();
  leaving = new AbortController();
  complain(null);
  const wanted = place.has("job") ? "jobs" : (place.get("page") ?? "mesh");
  const [name, page] = Object.entries(PAGES).find(([title]) => title.toLowerCase() === wanted) ?? ["Mesh", meshPage];
  update(
    find("header nav"),
    Object.keys(PAGES).map((title) => link({ page: title.toLowerCase() }, title, title === name)),
  );
  document.title = `${place.get("job") ?? name} · meshd`;
  find("#sign-out").hidden = false;
  const main = find("main");
  const hadFocus = main.contains(document.activeElement);
  main.replaceChildren();
  if (hadFocus) main.focus({ preventScroll: true });
  await (place.has("job") ? jobPage : page)(main, { place, signal: leaving.signal }).catch(complain);
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
find("#theme").onclick = () => {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
};
find("#sign-out").onclick = () => call("session", { method: "DELETE" }).then(() => showSignIn(), complain);
addEventListener("signed-out", () => showSignIn());
addEventListener("hashchange", show);
for (const kind of ["click", "input"]) addEventListener(kind, () => complain(null), { capture: true });
show();
