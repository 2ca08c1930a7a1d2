// Looks at a real mesh, which testnet's dashboard test has set up.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { given, page, picture, press, see, visit } from "./browser.js";
import { EAST, cone, madeRaster, slope } from "./rasters.js";

const { link, jobs, waiting, markup } = given;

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
  await page.goBack();
  await page.getByRole("dialog").waitFor({ state: "hidden" });
  await page.getByLabel("Name").first().fill("");
  await press("Random photo");
  const next = page.getByRole("dialog").getByRole("button", { name: "Next" });
  const place = await next.boundingBox();
  for (let turn = 0; turn < 8; turn += 1) {
    await next.click();
    assert.equal((await next.boundingBox()).y, place.y);
  }
  await page.keyboard.press("Escape");
  await page.waitForFunction(() => history.state === null);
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
  // A zoom keeps the place under the cursor.
  const scale = await page.locator(".scale").textContent();
  await page.mouse.wheel(0, -600);
  await page.locator(".scale").filter({ hasNotText: scale }).waitFor();
  assert.ok(Math.abs((await reading(-1)) - west) < 2);
  await page.mouse.move(0, 0);
  await map.press("ArrowRight");
  await see(/\d, the map's centre/);
  assert.ok(west < centre && west < (await reading(west)));
  await picture("map");
});

/** The figures of the map's measurement, by name. */
async function findings() {
  await page.locator(".findings").waitFor();
  const [names, values] = await Promise.all(["dt", "dd"].map((tag) => page.locator(tag).allTextContents()));
  return Object.fromEntries(names.map((name, index) => [name, values[index]]));
}

/** @type {(text: string, wanted: number, unit: string, tolerance: number) => void} */
function assertReads(text, wanted, unit, tolerance) {
  const isNear = Math.abs(parseFloat(text.replaceAll(",", "")) - wanted) <= tolerance;
  assert.ok(isNear && text.endsWith(` ${unit}`), `${text} is not ${wanted} ${unit}`);
}

test("a line is measured from the keyboard, undone and cleared", async () => {
  await visit("page=jobs");
  await visit(`job=${jobs.terrain}`);
  await page.locator(".leaflet-tile-loaded").first().waitFor();
  await page.getByLabel("Measure").selectOption("Distance and profile");
  const [map, readout] = [page.getByRole("application"), page.locator("output")];
  const east = async () => Number((await readout.textContent())?.match(/x ([\d.]+)/)?.[1]);
  await see(/ at x /);
  const [start, before] = [await east(), await readout.textContent()];
  await map.press("Enter");
  await map.press("ArrowRight");
  await readout.filter({ hasNotText: before, hasText: /x \d/ }).waitFor();
  await map.press("Enter");
  // The ground rises by one metre in each.
  const [found, length] = [await findings(), (await east()) - start];
  assertReads(found["Level distance"], length, "m", 0.02);
  assertReads(found["Rise from start to end"], length, "m", 0.02);
  assertReads(found["Over the surface"], length * Math.SQRT2, "m", 0.03);
  const drawn = await page.evaluate(
    () => Chart.getChart(document.querySelector(".chart canvas")).data.datasets[0].data,
  );
  assert.ok(drawn.length > length && drawn.every(({ x, y }) => Math.abs(y - (99.5 + start + x)) < 0.02));
  await picture("profile");
  await map.press("Backspace");
  assert.equal(await page.locator(".findings, .chart canvas").count(), 0);
  await map.press("Enter");
  assert.deepEqual(await findings(), found);
  await map.press("Escape");
  await map.press("Enter");
  assert.equal(await page.locator(".findings").count(), 0);
});

/**
 * Opens the terrain job's map with other files in its result.
 * @param {Record<string, any>} files
 */
async function visitMadeResult(files) {
  await visit("page=jobs");
  await page.unrouteAll();
  await page.route("**/v1/packs/*/**", async (route) => {
    const { pathname, searchParams } = new URL(route.request().url());
    const file = files[searchParams.get("key")];
    if (!pathname.endsWith("/tile")) {
      return route.fulfill({ json: file ?? { records: Object.keys(files).map((key) => ({ key })) } });
    }
    const tile = await file.tile(...["level", "column", "row"].map((name) => Number(searchParams.get(name))));
    return route.fulfill({ body: Buffer.from(tile) });
  });
  await visit(`job=${jobs.terrain}`);
  await page.locator(".leaflet-tile-loaded").first().waitFor();
}

/** Clicks the corners of a rectangle about the map's centre, and gives its west and east edges. */
async function drawRectangle() {
  await page.getByLabel("Measure").selectOption("Area and volume");
  const map = page.getByRole("application");
  const { width, height } = await map.boundingBox();
  const edges = [];
  for (const [right, down] of [
    [-1, -1],
    [1, -1],
    [1, 1],
    [-1, 1],
    [-1, -1],
  ]) {
    const before = await page.locator("output").textContent();
    await map.click({ position: { x: width / 2 + right * 160, y: height / 2 + down * 140 } });
    await page.locator("output").filter({ hasNotText: before, hasText: /x \d/ }).waitFor();
    edges.push(Number((await page.locator("output").textContent()).match(/x ([\d.]+)/)[1]) - EAST);
  }
  return edges.slice(0, 2);
}

const [SITE, PILE] = [{ size: [400, 300], pixel: 0.25 }, cone([52, 35], 15, 6)];
const PILE_VOLUME = (Math.PI * 15 ** 2 * 6) / 3;

test("a pile is measured over the orthophoto, with what was filled in or has no data", async (context) => {
  context.after(() => page.unrouteAll());
  const withHole = (x, y) => (x > 68 && x < 72 && y > 33 && y < 37 ? NaN : PILE(x, y));
  const photo = madeRaster(PILE, { size: [800, 700], pixel: 0.1, corner: [12, 70] });
  await visitMadeResult({
    "odm_orthophoto/odm_orthophoto.tif": { ...photo, has_numbers: false },
    "odm_dem/dsm.tif": madeRaster(withHole, SITE),
    "odm_dem/dtm.tif": madeRaster(slope, SITE),
    "odm_dem/source.tif": { ...madeRaster((x) => (x < 40 ? 2 : 1), SITE), height_unit: "metre" },
  });
  const [west, east] = await drawRectangle();
  const [found, area] = [await findings(), (east - west) ** 2 * (140 / 160)];
  assertReads(found.Area, area, "m²", 2);
  assertReads(found["Volume above the base"], PILE_VOLUME, "m³", 1);
  assertReads(found["Volume below the base"], 0, "m³", 0.1);
  const remarks = await page.locator(".measurements").textContent();
  assertReads(`${remarks.match(/no data for ([\d.]+)% of the area/)[1]} %`, 1600 / area, "%", 0.1);
  assertReads(
    `${remarks.match(/([\d.]+)% where the photos did not/)[1]} %`,
    (100 * (40 - west)) / (east - west),
    "%",
    0.1,
  );
  await picture("volume");
  await page.getByLabel("Layer").selectOption("odm_dem/dtm.tif");
  await see("Heights are from odm_dem/dtm.tif");
  const ground = await findings();
  assert.equal(ground.Area, found.Area);
  assertReads(ground["Volume above the base"], 0, "m³", 0.1);
  await page.getByLabel("Layer").selectOption("odm_dem/source.tif");
  await see("Heights are from odm_dem/dsm.tif");
  assert.deepEqual(await findings(), found);
  await press("Undo point");
  assertReads((await findings()).Area, area / 2, "m²", 1);
  await press("Clear");
  assert.equal(await page.locator(".findings").count(), 0);
});

test("a survey in feet with heights in metres gives cubic feet", async (context) => {
  context.after(() => page.unrouteAll());
  const surface = { ...madeRaster(PILE, SITE), height_unit: "metre" };
  await visitMadeResult({ "dsm.tif": surface, "report.json": { unit: "foot" } });
  await drawRectangle();
  assertReads((await findings())["Net volume"], PILE_VOLUME / 0.3048, "ft³", 3);
});

test("trees are drawn, with their words as text", async () => {
  await visit(`job=${jobs.parse}`);
  await see("1 to 3 of 3 sentences");
  await see("lines.txt:3: it failed");
  assert.deepEqual(await page.locator(".tree .word").allTextContents(), [
    "dogs",
    "bark",
    "dogs",
    "chase",
    "<b>cats</b>",
  ]);
  await picture("trees");
  await page.getByLabel("Search").fill("(n <b>");
  await see("1 to 1 of 1 sentences");
  await see("lines.txt:2, score");
  await page.getByLabel("Search").fill("");
  await page.getByLabel("Only failed").check();
  await see("1 to 1 of 1 sentences");
  assert.equal(await page.locator(".tree").count(), 0);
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
  // Playwright cannot change what Firefox prefers.
  await (given.browser === "firefox" ? press("Light or dark") : page.emulateMedia({ colorScheme: "dark" }));
  const pages = {
    mesh: "page=mesh",
    jobs: "page=jobs",
    ...Object.fromEntries(Object.entries(jobs).map(([name, id]) => [name, `job=${id}`])),
  };
  for (const [name, place] of Object.entries(pages)) {
    await visit(place);
    await page.locator("main :is(table, .photos, .leaflet-tile, .tree, pre)").first().waitFor();
    // Firefox's scroll bar takes some of the width.
    const spill = await page.evaluate(
      () => document.documentElement.scrollWidth - document.documentElement.clientWidth,
    );
    assert.equal(spill, 0, name);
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
