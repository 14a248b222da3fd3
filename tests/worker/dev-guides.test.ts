// The README, and the guides to views and to outages, followed step by step on `weir dev` and its demo site.
import assert from "node:assert/strict";
import { test } from "node:test";
import { scratch } from "../../npm/lib/scratch.ts";
import { launchBrowser } from "./support/browser.ts";
import { startDev, WEIR } from "./support/command.ts";
import { runConsole, samples } from "./support/manual.ts";
import { eventually } from "./support/weir.ts";

async function startPage(t, page) {
  // On a busy machine, the default timeout would turn a slow Redis into an outage.
  const cwd = scratch({ "weir.toml": `redis.timeout = "10s"\n${samples(page, "toml").join("\n")}` });
  const dev = await startDev(t, [...WEIR, "dev"], { cwd });
  const variables = { WEIR_URL: dev.url, WEIR_API_KEY: dev.apiKey, WEIR_ADMIN_KEY: dev.adminKey };
  const follow = async (steps) => {
    assert.ok(steps.length > 0);
    for (const step of steps) await runConsole(step.replaceAll("http://127.0.0.1:8787", dev.url), variables);
  };
  return { dev, follow, steps: samples(page, "console") };
}

test("the README's commands print what it says", async (t) => {
  const { follow, steps } = await startPage(t, "README.md");
  await follow(steps);
});

test("the guide to views ends with a badge and a popular list in a browser", async (t) => {
  const { dev, follow, steps } = await startPage(t, "docs/guides/views.md");
  await follow(steps);

  const browser = await launchBrowser();
  t.after(() => browser.close());
  const page = await browser.newPage();
  const [body] = samples("docs/guides/views.md", "html");
  await page.route(`${dev.url}/`, (route) => route.fulfill({ contentType: "text/html", body }));
  await page.goto(dev.url);
  await page.locator("#popular a").nth(1).waitFor();
  assert.deepEqual(await page.locator("#popular a").allTextContents(), ["weirs (2)", "sluices (1)"]);
  assert.equal(await page.locator("#popular a").first().getAttribute("href"), "/posts/weirs");
  assert.ok(await page.locator("img").evaluate((badge) => badge.naturalWidth > 0));
});

test("the guide to outages prints what it says, with Redis down and then up", async (t) => {
  const { dev, follow, steps } = await startPage(t, "docs/guides/outage.md");
  async function type(word) {
    dev.child.stdin.write(`${word}\n`);
    await eventually(() => dev.printed.stdout.includes(`Redis is ${word}.`));
  }
  await type("down");
  await follow(steps.slice(0, -1));
  await type("up");
  await follow(steps.slice(-1));
});
