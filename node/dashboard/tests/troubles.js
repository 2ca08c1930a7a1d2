// What the pages say and do when jobs fail, the node misbehaves, or the user clicks twice.

import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import { execFileSync } from "node:child_process";
import { given, page, picture, press, see, visit } from "./browser.js";

const { link, jobs, failing } = given;
const banner = page.locator("#trouble");
/** @param {string[]} words */
const meshctl = (...words) => execFileSync("meshctl", words, { encoding: "utf8", stdio: "pipe" }).trim();
/** @param {RegExp} route */
const refuse = (route) => page.route(route, (call) => call.fulfill({ status: 503, json: { error: "no copy is up" } }));

await page.goto(link);
await see("2 of 2");
afterEach(() => page.unrouteAll({ behavior: "ignoreErrors" }));

test("a running job shows its failures, what runs and its whole command, and is cancelled and retried", async () => {
  await visit(`job=${failing}&tab=errors`);
  await page.locator("pre", { hasText: "red alert" }).first().waitFor();
  assert.ok(!(await page.locator("tbody").textContent()).includes("[31m"));
  await picture("errors");
  await visit(`job=${failing}&tab=running`);
  await page.getByRole("cell", { name: "2", exact: true }).waitFor();
  await visit(`job=${failing}&tab=settings`);
  await page.locator("pre", { hasText: /^sh -c '.*the end'$/ }).waitFor();
  await visit(`job=${failing}&tab=errors`);
  await press(/^Cancel/);
  await page.getByRole("link", { name: "Files" }).waitFor();
  await page.locator("pre", { hasText: "red alert" }).first().waitFor();
  await press(/^Retry/);
  await page.waitForURL((url) => !url.hash.includes(failing));
  meshctl("cancel", new URL(page.url()).hash.slice("#job=".length));
});

test("a job whose records all failed opens on them", async () => {
  const job = meshctl("submit", "--detach", "exec", "--range=1..200", "--retries=0", "--", "false");
  await visit(`job=${job}`);
  await see("Records that failed");
  await see(/1 to 50 of/);
});

test("a new job does not take over the focused Cancel, whose question names the job", async () => {
  const wait = (title) =>
    meshctl("submit", "--detach", `--title=${title}`, "exec", "--range=1..1", "--label=a=b", "--", "true");
  const first = wait("older one");
  await visit("page=jobs&state=waiting&title=one");
  await page.getByRole("button", { name: `Cancel job ${first}` }).focus();
  const second = wait("newer one");
  await see("newer one");
  assert.equal(await page.locator("tbody tr").count(), 2);
  const [question] = await Promise.all([page.waitForEvent("dialog"), page.keyboard.press("Enter")]);
  assert.match(question.message(), new RegExp(`${first}[^]*older one`));
  await page.getByText("older one").waitFor({ state: "detached" });
  meshctl("cancel", second);
});

test("a double click drains once", async () => {
  await visit("page=mesh");
  const button = page.getByRole("button", { name: /^(Drain|Resume)/ }).first();
  await button.click();
  await see("draining");
  let calls = 0;
  await page.route(/resume/, (call) => ((calls += 1), call.continue()));
  // In Firefox, Playwright leaves a click's count to the clock.
  await button.dispatchEvent("click", { detail: 2 });
  await Promise.all([page.waitForResponse(/resume/), button.press("Enter")]);
  await page.getByText("draining").waitFor({ state: "detached" });
  assert.equal(calls, 1);
});

test("a frozen node's page says that it is out of date, until it answers", async () => {
  await visit("page=mesh");
  await see("2 of 2");
  let thaw;
  const thawed = new Promise((resolve) => (thaw = resolve));
  await page.route(/v1\/nodes/, (call) => thawed.then(() => call.continue()));
  await banner.getByText("out of date").waitFor();
  await page.locator("main.stale").waitFor();
  thaw();
  await banner.waitFor({ state: "hidden" });
});

test("a layer that fails leaves the old one under its own name, and the next keeps the place", async () => {
  await visit(`job=${jobs.terrain}`);
  await see(/ at x /);
  const [layer, before] = [page.getByLabel("Layer"), await page.locator("output").textContent()];
  await page.getByRole("application").press("ArrowRight");
  await page.locator("output").filter({ hasNotText: before, hasText: " at x " }).waitFor();
  const [place] = (await page.locator("output").textContent()).match(/x [\d.]+/);
  await page.locator(".legend", { hasText: /m.*m/ }).waitFor();
  await refuse(/raster\?key=count/);
  await layer.selectOption("count.tif");
  await banner.getByText("no copy is up").waitFor();
  assert.equal(await layer.inputValue(), "dsm.tif");
  await page.unrouteAll();
  await layer.selectOption("count.tif");
  await see(new RegExp(`^Value .* at ${place}`));
  assert.ok(await banner.isHidden());
});

test("output is found in any part", async () => {
  await visit(`job=${jobs.stream}`);
  await page.locator("pre", { hasText: "only" }).waitFor();
});

test("packs appear as they are named, and open under the name that was chosen", async () => {
  await visit("page=packs");
  await see("What meshctl put has stored");
  for (const name of ["first-name", "second-name"]) meshctl("put", `job:${jobs.exec}`, "--name", name);
  await page.getByRole("link", { name: "second-name" }).click();
  await page.getByRole("heading", { name: "second-name" }).waitFor();
});

// It comes last, as Firefox shows the refusal in a new tab, and a hidden page does not refresh.
test("a photo or a download that cannot be fetched says why", async () => {
  await refuse(/record\?key=.*(jpg|html)/);
  await visit(`job=${jobs.faces}`);
  await see("It cannot be fetched: no copy is up");
  await visit(`job=${jobs.exec}&tab=files&folder=files/`);
  await page.getByRole("link", { name: "1.html" }).click();
  await banner.getByText("files/1.html was not downloaded: no copy is up").waitFor();
});
