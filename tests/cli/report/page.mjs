// node page.mjs PAGE JSON CHROMIUM few|many|hostile: uses the page as a reader would, and compares it with the JSON.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const { chromium } = createRequire(import.meta.url)("playwright-core");
const [file, json, executablePath, kind] = process.argv.slice(2);
const { runs, totals } = JSON.parse(readFileSync(json, "utf8"));
const browser = await chromium.launch({ executablePath });

async function open(options) {
  const page = await browser.newPage(options);
  const problems = [];
  page.on("request", (request) => request.url().startsWith(`file://${file}`) || problems.push(request.url()));
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => problems.push(message.text()));
  page.on("dialog", (dialog) => problems.push(dialog.message()));
  await page.goto(`file://${file}`);
  return { page, problems };
}

const shown = (page) => page.$$eval("#runs tbody tr", (rows) => rows.map((row) => Number(row.id.slice(4))));
const style = (page, selector, part) =>
  page.$eval(selector, (element, part) => ({ ...getComputedStyle(element, part) }), part);

function luminance(colour) {
  const [red, green, blue] = colour.match(/\d+/g).map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

async function readsWell(page, isDark) {
  const background = luminance((await style(page, "body")).backgroundColor);
  assert.equal(background < 0.1, isDark);
  for (const selector of ["h1", ".quiet", ".verdict.fair", ".verdict.infra", ".verdict.unknown"]) {
    const [low, high] = [background, luminance((await style(page, selector)).color)].sort((a, b) => a - b);
    assert((high + 0.05) / (low + 0.05) >= 4.5, `${selector} has too little contrast`);
  }
  await page.$$eval("details", (all) => all.map((details) => details.setAttribute("open", "")));
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page scrolls sideways");
  await page.reload();
}

async function tellsVerdictsApartWithoutColour(page) {
  const marks = new Set();
  for (const verdict of ["fair", "infra", "unknown"]) {
    marks.add((await style(page, `.legend .bar.${verdict}`, "::after")).content);
    assert.equal(await page.locator(`.lane .bar.${verdict}`).count(), totals[verdict]);
  }
  assert.equal(marks.size, 3);
}

async function sortsAndFilters(page) {
  const tokens = (index) => runs[index].tokens.input + runs[index].tokens.output;
  const ascending = runs.map((_, index) => tokens(index)).sort((a, b) => a - b);
  assert.equal(runs[(await shown(page))[0]].verdict, "infra");
  await page.click("#runs th:has-text('tokens')");
  assert.deepEqual((await shown(page)).map(tokens), ascending.toReversed().slice(0, 100));
  await page.click("#runs th:has-text('tokens')");
  assert.deepEqual((await shown(page)).map(tokens), ascending.slice(0, 100));

  await page.selectOption("[name=verdict]", "infra");
  assert.equal(await page.textContent("#count"), `${totals.infra} of ${totals.runs}`);
  await page.fill("[name=words]", "GEMINI invalid");
  assert.deepEqual(
    (await shown(page)).map((index) => runs[index].path),
    ["runs/gemini/changelog.json"],
  );
  await page.click("#runs summary");
  assert.match(await page.innerText("#runs tbody"), /auth\.credentials.*invalid API key/);

  await page.click(".reasons a[data-reason='run.stall']");
  assert.deepEqual(
    (await shown(page)).map((index) => runs[index].path),
    ["runs/claude/timeouts.json"],
  );
  // A bar leads to its run, even one that is filtered out.
  const spoiled = runs.findIndex((run) => run.path === "runs/codex/spelling.json");
  await page.dispatchEvent(`.bar[href='#run-${spoiled}']`, "click");
  assert(await page.isVisible(`#run-${spoiled} q`));
}

for (const [width, colorScheme] of [
  [1200, "light"],
  [360, "dark"],
]) {
  const { page, problems } = await open({ viewport: { width, height: 800 }, colorScheme });
  assert.equal(await page.innerText("h1"), `${totals.infra} of ${totals.runs} runs must be repeated.`);
  await readsWell(page, colorScheme === "dark");
  await tellsVerdictsApartWithoutColour(page);
  assert.match(await page.innerText("#tokens .budget"), /400k/);
  if (kind === "few") {
    assert((await page.locator(".lane .bar i").count()) > 3, "no waits are drawn");
  } else if (kind === "many") {
    await page.click("#more");
    assert.equal((await shown(page)).length, 400);
    await page.reload();
  } else {
    assert.deepEqual([await page.locator("img").count(), await page.locator("script").count()], [0, 1]);
    const names = await page.innerText("#runs");
    assert(names.includes("task=</script><img src=x onerror=alert(1)>") && names.includes("{{ 7 * 7 }}"));
  }
  await sortsAndFilters(page);
  assert.deepEqual(problems, []);
}

const { page } = await open({ javaScriptEnabled: false });
assert.equal(await page.locator("#runs tbody tr").count(), runs.length);
await browser.close();
