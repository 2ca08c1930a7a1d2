// Looks at a real mesh, which testnet's dashboard test has set up. MESH_SCREENSHOTS names a folder for pictures.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";
import { open } from "./browser.js";

/** @type {{link: string, jobs: Record<string, string>, waiting: string, markup: string}} */
const { link, jobs, waiting, markup } = JSON.parse(process.env.MESH_TEST_GIVEN ?? "");
const { origin } = new URL(link);
const { browser, page } = await open(link);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (line) => line.type() === "error" && !line.text().includes("401") && faults.push(line.text()));
page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
page.on("dialog", (dialog) => (dialog.type() === "confirm" || faults.push("a script has run")) && dialog.accept());
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close());

/** @param {string} place */
const visit = (place) => page.goto(`${origin}/#${place}`);
/** @param {string | RegExp} text */
const see = (text) => page.getByText(text).first().waitFor();
/** @param {string | RegExp} name */
const press = (name) => page.getByRole("button", { name }).first().press("Enter");

/** @param {string} name */
async function picture(name) {
  if (process.env.MESH_SCREENSHOTS) await page.screenshot({ path: `${process.env.MESH_SCREENSHOTS}/${name}.png` });
}

test("a stranger is asked to sign in, and a link does it", async () => {
  await visit("");
  await see("Sign in");
  await page.goto(link);
  await see("2 of 2");
  await see("All 2 storing nodes are up");
  assert.ok(!page.url().includes("pass="));
  assert.equal(await page.evaluate(() => document.cookie), "");
  await picture("mesh");
});

test("a node is drained and resumed from the keyboard, which keeps its place", async () => {
  await press(/^Drain/);
  await see("draining");
  await page.keyboard.press("Enter");
  await page.getByText("draining").waitFor({ state: "detached" });
});

test("a job says why it waits, and is cancelled", async () => {
  await visit(`job=${waiting}`);
  await see("no live node meets the request --label room=attic");
  await press(/^Cancel/);
  await see("cancelled");
});

test("the gallery draws boxes, filters and picks", async () => {
  await visit(`job=${jobs.faces}`);
  await see("1 to 24 of 83 photos");
  assert.equal(await page.locator(".photos img").count(), 24);
  await page.evaluate(() => Promise.all([...document.images].slice(0, 12).map((image) => image.decode())));
  await picture("gallery");
  await page.getByLabel("Show").selectOption("Without faces");
  assert.equal(await page.locator(".photos rect").count(), 0);
  await page.getByLabel("Show").selectOption("With faces");
  await page.getByLabel("Name").first().fill("ONERROR");
  await see("1 to 1 of 1 photos");
  await press("Random photo");
  assert.equal(await page.locator("dialog h2").textContent(), `${markup}.jpg`);
  const box = page.locator("dialog rect").first();
  assert.equal(await page.locator("dialog td").first().textContent(), await box.getAttribute("x"));
  await page.waitForFunction(() => document.querySelector("dialog img")?.complete);
  await picture("photo");
  await page.keyboard.press("Escape");
  await visit(`job=${jobs.faces}&tab=errors`);
  await see(`${markup}.html`);
});

test("the timeline counts every task, with its steals and its merge", async () => {
  await visit(`job=${jobs.exec}&tab=timeline`);
  await page.locator("tbody tr").first().waitFor();
  const rows = await page
    .locator("tbody tr")
    .evaluateAll((all) => all.map((row) => [...row.children].map((cell) => cell.textContent)));
  const [own, stolen, , merges] = [1, 2, 3, 4].map((column) => rows.reduce((sum, row) => sum + Number(row[column]), 0));
  assert.ok(stolen > 0 && merges > 0, JSON.stringify(rows));
  await see(`of ${own + stolen + merges} tasks`);
  await picture("timeline");
});

test("the map gives the height under the cursor, and at its centre for the keyboard", async () => {
  await visit(`job=${jobs.terrain}`);
  await page.locator(".leaflet-tile-loaded").first().waitFor();
  const reading = async (/** @type {number} */ before) => {
    await page.waitForFunction(
      (x) =>
        / at x /.test(document.querySelector("output")?.value ?? "") &&
        !document.querySelector("output")?.value.includes(`x ${x.toFixed(2)},`),
      before,
    );
    const [height, x] = ((await page.locator("output").textContent())?.match(/[\d.]+/g) ?? []).map(Number);
    assert.ok(Math.abs(height - 100 - x) <= 1.01, `${height} at ${x}`);
    return x;
  };
  const [map, centre] = [page.getByRole("application"), await reading(-1)];
  const { width, height } = (await map.boundingBox()) ?? { width: 0, height: 0 };
  await map.hover({ position: { x: width / 4, y: height / 2 } });
  const west = await reading(centre);
  await page.mouse.move(0, 0);
  await map.press("ArrowRight");
  assert.ok(west < centre && centre < (await reading(west)));
  await picture("map");
});

test("trees are drawn, with their words as text", async () => {
  await visit(`job=${jobs.parse}`);
  await see("1 to 2 of 2 sentences");
  assert.deepEqual(await page.locator(".tree .word").allTextContents(), [
    "dogs",
    "bark",
    "dogs",
    "chase",
    "<b>cats</b>",
  ]);
  await picture("trees");
});

test("output and logs stay text, and a page among the files is only downloaded", async () => {
  for (const tab of ["output", "log"]) {
    await visit(`job=${jobs.exec}&tab=${tab}`);
    await page.locator("pre", { hasText: markup }).waitFor();
  }
  await visit(`job=${jobs.exec}&tab=files`);
  await page.getByRole("link", { name: "files/" }).press("Enter");
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("link", { name: "1.html" }).click(),
  ]);
  assert.deepEqual(
    [download.suggestedFilename(), readFileSync(await download.path(), "utf8")],
    ["1.html", `${markup}\n`],
  );
});

test("no page is wider than a phone, and each can be dark", async () => {
  await page.setViewportSize({ width: 360, height: 740 });
  await page.emulateMedia({ colorScheme: "dark" });
  const pages = {
    mesh: "page=mesh",
    jobs: "page=jobs",
    ...Object.fromEntries(Object.entries(jobs).map(([name, id]) => [name, `job=${id}`])),
  };
  for (const [name, place] of Object.entries(pages)) {
    await visit(place);
    await page.locator("main :is(table, .photos, .leaflet-tile, .tree, pre)").first().waitFor();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, name);
    await picture(`narrow-${name}`);
  }
  const brightness = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
  assert.ok((await brightness()) < 50);
  await press("Light or dark");
  assert.ok((await brightness()) > 200);
  await press("Sign out");
  await see("Token");
  await page.reload();
  await see("Token");
});
