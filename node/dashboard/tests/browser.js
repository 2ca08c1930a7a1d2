// Starts the system's Chromium or Firefox, cut off from everything but the node. MESH_SCREENSHOTS names a folder for pictures.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, afterEach } from "node:test";
import { chromium, firefox } from "playwright-core";

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];
const PREFERENCES = {
  // No name resolves, and the node is reached by its address.
  "network.dns.disabled": true,
  "network.trr.mode": 5,
  "network.connectivity-service.enabled": false,
  // The panel would take the keyboard.
  "browser.download.alwaysOpenPanel": false,
};

/** @type {{browser: string, link: string, jobs: Record<string, string>, waiting: string, failing: string, markup: string}} */
export const given = JSON.parse(process.env.MESH_TEST_GIVEN ?? "");
const { origin, hostname } = new URL(given.link);
/** @param {string} name */
const find = (name) => execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
const rules = `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${hostname}`;
// Playwright 1.65 needs a command that Firefox 153 lacks.
const browser = await (given.browser === "firefox"
  ? firefox.launch({ channel: "moz-firefox", executablePath: find("firefox-esr"), firefoxUserPrefs: PREFERENCES })
  : chromium.launch({ executablePath: process.env.CHROMIUM ?? find("chromium"), args: [...QUIET, rules] }));
export const page = await browser.newPage({ viewport: { width: 1200, height: 800 } });
page.setDefaultTimeout(60_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
// The tests themselves cause those two.
page.on("console", (line) => line.type() === "error" && !/\b(401|503)\b/.test(line.text()) && faults.push(line.text()));
page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
page.on("dialog", (dialog) => (dialog.type() === "confirm" || faults.push("a script has run")) && dialog.accept());
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close());

/** @param {string} place */
export const visit = (place) => page.goto(`${origin}/#${place}`);
/** @param {string | RegExp} text */
export const see = (text) => page.getByText(text).first().waitFor();
/** @param {string | RegExp} name */
export const press = (name) => page.getByRole("button", { name }).first().press("Enter");

/** @param {string} name */
export async function picture(name) {
  if (process.env.MESH_SCREENSHOTS) await page.screenshot({ path: `${process.env.MESH_SCREENSHOTS}/${name}.png` });
}
