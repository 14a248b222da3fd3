// The dashboard, but for its limits, which dashboard-limits.test.ts covers.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchBrowser, openDashboard } from "./support/browser.ts";
import { API_KEY, eventually, startWeir } from "./support/weir.ts";

const config = `
[limits.api]
limit = 5
per = "1h"
[counters.views]
uniques = true
[counters.words]
[rankings.popular]
counter = "words"
[caches.pages]
ttl = "10m"
memory = "0s"
[queues.emails]
[queues.images]
[queues.odd]
[[routes]]
path = "/posts/{id}"
cache = "pages"
`;
const HOSTILE = [
  `<img src=x onerror="alert(1)">`,
  "</script><b>&amp;#?+",
  "\u202egnp.exe",
  "__proto__",
  "W".repeat(500),
];
const SHOWN = HOSTILE.with(2, "U+202Egnp.exe");
const PAYLOAD = `{"b":9007199254740993,"2":1.10,"html":"<img src=x>","long":"${"W".repeat(300)}"}`;
const TABS = ["Overview", "Limits", "Counters", "Caches", "Queues"];
const DAY = 86_400_000;

const [weir, browser] = await Promise.all([startWeir({ config }), launchBrowser()]);
after(() => Promise.all([browser.close(), weir.stop()]));
const open = (t, options) => openDashboard(t, { browser, weir }, options);

async function cacheStatus(path, headers) {
  const response = await weir.fetch(path, { headers });
  await response.arrayBuffer();
  return response.headers.get("cache-status");
}

async function kill(queue, payloads, error) {
  await weir.api("POST", `/queues/${queue}/jobs`, `[${payloads.map((payload) => `{"payload":${payload}}`)}]`);
  const { jobs } = (await weir.api("POST", `/queues/${queue}/claim`, { max: payloads.length })).body;
  await weir.api(
    "POST",
    `/queues/${queue}/retry`,
    jobs.map(({ receipt }) => ({ receipt, dead: true, error })),
  );
}

const daysAgo = (days) => new Date(Date.now() - days * DAY).toISOString();
await weir.api(
  "POST",
  "/counters/words",
  HOSTILE.map((key, i) => ({ key, by: 1000 - i })),
);
await weir.api("POST", "/counters/views", [
  { key: "/a", by: 30, visitor: "ann", at: daysAgo(1) },
  { key: "/a", by: 10, visitor: "bob", at: daysAgo(1) },
  { key: "/b", by: 7, at: daysAgo(2) },
  { key: "/b", by: 100, at: daysAgo(20) },
]);
for (const key of HOSTILE) await weir.api("PUT", "/limits/api/plan", { key, limit: 9 });
for (let i = 0; i < 4; i++) await cacheStatus("/posts/1");
for (let i = 0; i < 3; i++) await cacheStatus("/posts/1", { cookie: "session=1" });
await cacheStatus("/posts/1", { authorization: "Bearer x" });
await kill("odd", [PAYLOAD], `${HOSTILE[0]}\n  at line 2`);
await kill(
  "emails",
  Array.from({ length: 21 }, (_, i) => i),
  "bounced",
);
await weir.cron();

test("the page needs no key, holds no data, and allows only its own script", async () => {
  const response = await weir.fetch("/_weir/");
  const policy = response.headers.get("content-security-policy");
  assert.match(policy, /^default-src 'none';.* script-src 'sha256-[^' ]+';.* frame-ancestors 'none'/);
  assert.doesNotMatch(await response.text(), /popular|emails|local-/);
  assert.equal((await weir.fetch("/_weir/other")).status, 404);
  assert.equal((await weir.fetch("/_weir/", { method: "POST" })).status, 405);
});

test("only the admin key opens it, and the page says what is wrong with another", async (t) => {
  for (const [key, cause] of [
    [API_KEY, /needs the admin key/],
    ["a-wrong-key-of-some-length", /./],
    ["ключ", /character/],
  ]) {
    const { page } = await open(t, { key });
    const message = await page.getByRole("alert").innerText();
    assert.match(message, /^Weir did not accept the key\./);
    assert.match(message, cause);
    assert.equal(await page.locator("nav").count(), 0);
  }
});

test("it shows health, runs cron, and stores no key", async (t) => {
  const dashboard = await open(t);
  assert.match(await dashboard.text("Health"), /^Needs a look.*queue:emails.*21 dead/);
  await dashboard.press("Run cron now");
  assert.match(await dashboard.outcome("Health"), /^Cron: .*flush ran/);
  const stored = await dashboard.page.evaluate(() => [localStorage.length, sessionStorage.length, document.cookie]);
  assert.deepEqual(stored, [0, 0, ""]);
});

for (const [width, colorScheme] of [
  [1280, "light"],
  [390, "dark"],
]) {
  test(`users' text stays text, and every tab fits ${width} px in ${colorScheme} mode`, async (t) => {
    const dashboard = await open(t, { viewport: { width, height: 800 }, colorScheme });
    const { page } = dashboard;
    const fits = async () => assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    for (const tab of TABS) {
      await dashboard.tab(tab);
      await fits();
    }
    await dashboard.choose("Queue", "odd");
    await dashboard.settled();
    await fits();
    await dashboard.tab("Counters");
    await dashboard.choose("Counter", "words");
    await dashboard.settled();
    for (const card of ["Top keys", "Ranking"]) {
      assert.deepEqual(await dashboard.card(card).locator("bdi").allTextContents(), SHOWN);
    }
    for (const [index, key] of SHOWN.entries()) {
      await dashboard.card("Top keys").locator("li button").nth(index).click();
      assert.equal(await dashboard.text("Counts over time", ".chip"), `Key ${key}`);
      assert.match(
        await dashboard.text("Counts over time"),
        new RegExp(`All time ${(1000 - index).toLocaleString("en")} `),
      );
    }
    await fits();
    assert.equal(await page.locator("img").count(), 0);
    const background = await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    assert.equal(Number(background.match(/\d+/)[0]) < 128, colorScheme === "dark");
  });
}

test("a counter shows the whole site over a range, its top keys, and one key's series and uniques", async (t) => {
  const dashboard = await open(t);
  const series = (part) => dashboard.text("Counts over time", part);
  await dashboard.tab("Counters");
  assert.match(await series("header"), /As of [\d:]+ UTC Counter “views”, all keys, last 30 days$/);
  assert.equal(await series(".figures"), "In this range 147 Busiest day 100");
  assert.equal(await dashboard.text("Top keys", "ol"), "/b 107 /a 40");

  await dashboard.choose("Range", "Last 7 days");
  assert.equal(await dashboard.text("Top keys", "ol"), "/a 40 /b 7");
  await dashboard.press("/a");
  assert.match(await series(".figures"), /^In this range 40 Busiest day 40 All time 40 Unique visitors 2 /);
  await dashboard.press("Show all keys");
  assert.match(await series(".figures"), /^In this range 47 /);

  await dashboard.choose("Range", "Between dates");
  await dashboard.page.getByLabel("From", { exact: true }).fill(daysAgo(21).slice(0, 10));
  await dashboard.page.getByLabel("To", { exact: true }).fill(daysAgo(19).slice(0, 10));
  assert.equal(await dashboard.text("Top keys", "ol"), "/b 100");
});

test("the keyboard and a finger reach each value of a chart", async (t) => {
  const dashboard = await open(t, { hasTouch: true, viewport: { width: 390, height: 800 } });
  const readout = () => dashboard.text("Counts over time", ".key");
  await dashboard.tab("Counters");
  await dashboard.choose("Range", "Last 7 days");
  assert.equal(await readout(), "Count 0");
  const plot = dashboard.card("Counts over time").getByRole("slider");
  await plot.press("ArrowLeft");
  assert.equal(await readout(), "Count 40");
  assert.match(await plot.getAttribute("aria-valuetext"), /UTC: Count 40$/);
  const bars = plot.locator(".u-over");
  await bars.tap({ position: { x: ((await bars.boundingBox()).width * 4.5) / 7, y: 50 } });
  assert.equal(await readout(), "Count 7");
});

test("a cache shows why requests bypass it", async (t) => {
  await eventually(async () => /bypass_total\S* 4$/m.test((await weir.admin("GET", "/metrics")).body));
  const dashboard = await open(t);
  await dashboard.tab("Caches");
  assert.match(await dashboard.text("Cache requests"), /^Requests 8 Served from cache 37\.5% .* Bypassed 50%/);
  assert.match(
    await dashboard.text("Why requests bypass the cache", "ol"),
    /^A cookie .* 3 An Authorization header .* 1$/,
  );
});

test("a purge works and says what it purged, or is refused with the cause", async (t) => {
  const dashboard = await open(t);
  await dashboard.tab("Caches");
  const areCached = () =>
    Promise.all(["/posts/1", "/posts/2"].map(async (path) => /hit/.test(await cacheStatus(path))));
  const purge = async (text) => {
    await eventually(async () => (await areCached()).every(Boolean));
    await dashboard.page.getByLabel("One to a line").fill(text);
    await dashboard.press("Purge");
    return dashboard.outcome("Purge");
  };
  assert.equal(await purge("/posts/1 \n\n/posts/2"), "Purged the pages at /posts/1 and /posts/2 from cache pages.");
  assert.deepEqual(await areCached(), [false, false]);
  assert.match(await purge("/posts/*"), /^Nothing was purged\. “\/posts\/\*” is a pattern/);
  assert.match(await purge("/posts/1,/posts/2"), /^Nothing was purged\. .* names several pages/);
  assert.deepEqual(await areCached(), [true, true]);

  await dashboard.press("Purge everything");
  await dashboard.confirm("Purge everything");
  assert.equal(await dashboard.outcome("Purge"), "Purged everything from cache pages.");
  assert.deepEqual(await areCached(), [false, false]);
});

test("a dead letter is shown as it is stored, and only under its own queue", async (t) => {
  const dashboard = await open(t);
  const card = dashboard.card("Dead letters");
  await dashboard.tab("Queues");
  await dashboard.choose("Queue", "odd");
  assert.match(await dashboard.text("Dead letters"), /Died .* UTC, after 1 attempt/);
  assert.deepEqual(await card.locator("pre").allInnerTexts(), [`${HOSTILE[0]}\n  at line 2`, PAYLOAD]);

  const slow = Promise.withResolvers();
  await dashboard.page.route("**/queues/images/dead*", (route) => slow.promise.then(() => route.continue()));
  await dashboard.choose("Queue", "images");
  assert.equal(await card.locator(".body").textContent(), "");
  slow.resolve();
  assert.equal(await dashboard.text("Dead letters"), "Queue images has no dead letters.");
});

test("dead letters are paged through, and redriven or deleted one by one or all at once", async (t) => {
  const dashboard = await open(t);
  const payloads = () => dashboard.text("Dead letters", ".payload");
  await dashboard.tab("Queues");
  assert.match(await payloads(), /^0 1 .* 19$/);
  await dashboard.press("Next");
  assert.equal(await payloads(), "20");
  await dashboard.press("Delete");
  await dashboard.confirm("Delete");
  assert.match(await dashboard.outcome("Dead letters"), /^Deleted job \S+\. Queue emails has 20 dead letters left\.$/);

  await dashboard.press("Redrive", dashboard.page.getByRole("article").nth(1));
  assert.match(await dashboard.outcome("Dead letters"), /^Redrove job \S+\. Queue emails has 19 dead letters left\.$/);
  assert.match(await payloads(), /^0 2 3 /);
  await dashboard.press("Redrive all");
  await dashboard.confirm("Redrive all");
  assert.equal(await dashboard.outcome("Dead letters"), "Redrove 19 jobs. Queue emails has 0 dead letters left.");
  assert.match(await dashboard.text("Jobs", "tbody"), /^emails 20 0 0 0 0 /);
});

test("a request that fails is told from an outage, and can be tried again", async (t) => {
  const dashboard = await open(t);
  const { page } = dashboard;
  await page.route("**/cron", (route) => route.abort());
  await dashboard.press("Run cron now");
  assert.match(await dashboard.outcome("Health"), /^Weir did not answer\..* may or may not have been made\.$/);

  await page.route("**/metrics/history", (route) => route.fulfill({ status: 502, body: "<h1>Bad gateway</h1>" }));
  await dashboard.press("Refresh");
  assert.match(
    await dashboard.text("Limit checks"),
    /^The request failed with status 502, and the reply was not Weir's/,
  );
  await page.unrouteAll();
  await dashboard.press("Try again", dashboard.card("Limit checks"));
  assert.match(await dashboard.text("Limit checks"), /^Checks 0 /);
});

test("while Redis is down every card stays, and those that need it say so", async (t) => {
  const titles = async (dashboard) => {
    const found = [];
    for (const tab of TABS) {
      await dashboard.tab(tab);
      found.push(await dashboard.page.getByRole("heading", { level: 2 }).allInnerTexts());
    }
    return found;
  };
  const before = await titles(await open(t));
  weir.redis.fail("down");
  t.after(() => weir.redis.heal());
  const dashboard = await open(t);
  assert.match(await dashboard.text("Health"), /^Failing.*Redis is unreachable/);
  assert.match(await dashboard.text("Limit checks"), /^Redis did not answer/);
  assert.deepEqual(await titles(dashboard), before);
  for (const card of ["Jobs", "Dead letters"]) assert.match(await dashboard.text(card), /^Redis is (unreachable|down)/);
});

test("a config with nothing in it gives tabs that say so", async (t) => {
  const dashboard = await openDashboard(t, { browser, weir: await startWeir({}, t) });
  assert.match(await dashboard.text("Most refused clients"), /^No refusal is recorded/);
  await dashboard.tab("Queues");
  assert.equal(await dashboard.page.locator("main").innerText(), "weir.toml defines no queue.");
});
