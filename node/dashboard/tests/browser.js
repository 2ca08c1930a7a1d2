// Starts the system's Chromium, cut off from everything but the node.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/** @param {string} link */
export async function open(link) {
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const rules = `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${new URL(link).hostname}`;
  const browser = await chromium.launch({ executablePath, args: [...QUIET, rules] });
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 } });
  page.setDefaultTimeout(60_000);
  return { browser, page };
}
