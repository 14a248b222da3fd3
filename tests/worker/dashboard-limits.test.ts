import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchBrowser, openDashboard } from "./support/browser.ts";
import { eventually, startWeir } from "./support/weir.ts";

const config = `
[limits.api]
limit = 5
per = "1h"
plans = { pro = 600 }
allow = ["198.51.100.1"]
deny = ["198.51.100.2"]
[limits.bucket]
algorithm = "token_bucket"
limit = 10
per = "1h"
burst = 50
[limits.login]
limit = 1
per = "1h"
lockout = "3h"
[limits.customer]
limit = 1
per = "1h"
plans = { pro = 600 }
[[routes]]
path = "/search"
limits = [{ name = "api", by = "ip" }]
[[routes]]
path = "/v1/{*rest}"
limits = [{ name = "customer", by = "header:x-api-key" }]
`;
const [weir, browser] = await Promise.all([startWeir({ config }), launchBrowser()]);
after(() => Promise.all([browser.close(), weir.stop()]));

const [REFUSED, LOOK_UP] = ["Most refused clients", "Look up a client"];
const SECRET = "sk_live_0123456789abcdefghij";

async function visit(ip, path = "/search", headers = {}) {
  const response = await weir.fetch(path, { ip, headers });
  await response.arrayBuffer();
  return response.status;
}

// The IPv6 client changes its address within its network at each request.
for (let i = 1; i <= 45; i++) await visit(`2001:db8:bad:${i}::1`);
for (let i = 0; i < 25; i++) await visit("203.0.113.66");
for (let i = 0; i < 7; i++) await visit("192.0.2.7");
for (let i = 0; i < 4; i++) await visit("192.0.2.8", "/v1/chat", { "x-api-key": SECRET });
await eventually(async () => {
  const lists = await Promise.all(["api", "customer"].map((name) => weir.admin("GET", `/limits/${name}/refused`)));
  return lists.flatMap(({ body }) => body.keys).reduce((sum, { count }) => sum + count, 0) === 65;
}, 70_000);
await eventually(async () => /refused_total\S* 62$/m.test((await weir.admin("GET", "/metrics")).body));

async function open(t, options) {
  const dashboard = await openDashboard(t, { browser, weir }, options);
  dashboard.row = (card, text) => dashboard.card(card).getByRole("row").filter({ hasText: text });
  dashboard.lookUp = async (key) => {
    await dashboard.page.getByLabel("Address or key").fill(key);
    await dashboard.press("Look up");
    return dashboard.text(LOOK_UP, ".state");
  };
  return dashboard;
}

test("the first screen shows the flood, and who is most refused", async (t) => {
  const dashboard = await open(t);
  assert.match(await dashboard.text("Limit checks"), /^Checks 81 Refused 65 /);
  assert.equal(await dashboard.text(REFUSED, "td:first-child"), "2001:db8:bad::/56 203.0.113.66 sk_…hij 192.0.2.7");
});

for (const [client, refusals, inside, outside, width] of [
  ["2001:db8:bad::/56", 40, "2001:db8:bad:ff::1", "2001:db8:bad:100::1", 1280],
  ["203.0.113.66", 20, "203.0.113.66", "203.0.113.67", 390],
]) {
  test(`at ${width} px, two clicks lead from a flood by ${client} to its ban`, async (t) => {
    const dashboard = await open(t, { viewport: { width, height: 800 } });
    const row = dashboard.row(REFUSED, client);
    assert.deepEqual((await row.getByRole("cell").allInnerTexts()).slice(1, 4), [`${refusals}`, "api", "/search"]);

    await dashboard.press("Ban", row);
    await dashboard.confirm("Ban");
    assert.match(await dashboard.outcome(REFUSED), new RegExp(`^Banned ${client} until .* UTC\\. It gets 403`));
    assert.match(await row.innerText(), /Banned/);
    await eventually(async () => (await visit(inside)) === 403);
    assert.equal(await visit(outside), 200);

    await dashboard.tab("Limits");
    assert.equal(await dashboard.lookUp(inside), `${client} It is banned, so it gets 403.`);
    await dashboard.press("Lift ban", dashboard.row("Bans", client));
    assert.equal(await dashboard.outcome("Bans"), `Lifted the ban on ${client}.`);
    assert.equal(await dashboard.text("Bans"), "No address is banned.");
    assert.deepEqual((await weir.admin("GET", "/bans")).body.bans, []);
  });
}

test("a cancelled or mistyped ban bans nobody, and a network can be banned for good", async (t) => {
  const dashboard = await open(t);
  await dashboard.tab("Limits");
  const ban = async (address, button) => {
    await dashboard.press("Ban an address");
    await dashboard.page.getByLabel("Address or network").fill(address);
    await dashboard.choose("For how long", "Until it is lifted");
    await dashboard.page.getByLabel("Note").fill("<b>scraper</b>");
    await dashboard.confirm(button);
    return dashboard.outcome("Bans");
  };
  assert.equal(await ban("10.0.0.1", "Cancel"), "");
  assert.match(await ban("10.0.0.*", "Ban"), /is not an address or a CIDR network/);
  assert.equal(await dashboard.text("Bans"), "No address is banned.");
  assert.match(await ban(" 10.1.2.3/16 ", "Ban"), /^Banned 10\.1\.0\.0\/16 until the ban is lifted\./);
  assert.match(await dashboard.text("Bans", "tbody"), /^10\.1\.0\.0\/16 .* it is lifted <b>scraper<\/b>/);
});

test("a secret key is masked, and its plan can be changed and removed", async (t) => {
  const dashboard = await open(t);
  await dashboard.tab("Limits");
  await dashboard.choose("Limit", "customer");
  await dashboard.press("Change plan", dashboard.row(REFUSED, "/v1/"));
  await dashboard.choose("New plan", "Plan pro (600)");
  await dashboard.confirm("Change plan");
  assert.match(await dashboard.outcome(REFUSED), /^Changed the plan of .*….* in limit customer\. Now: Plan pro\.$/);
  await eventually(async () => (await visit("192.0.2.8", "/v1/chat", { "x-api-key": SECRET })) === 200);
  assert.match(await dashboard.text("Assigned plans", "tbody"), /^sk_…hij Plan pro /);
  assert.ok(!(await dashboard.page.locator("main").textContent()).includes(SECRET));

  await dashboard.press("Remove");
  assert.match(await dashboard.outcome("Assigned plans"), /now has the default of limit customer\.$/);
  assert.equal((await weir.api("GET", `/limits/customer/plan?key=${SECRET}`)).body.plan, null);
});

for (const [typed, client, ip] of [
  ["2001:db8::1", "2001:db8::/56", "2001:db8::1"],
  ["203.0.113.6 ", "203.0.113.6", "203.0.113.6"],
]) {
  test(`looking up, resetting and blocking "${typed}" acts on that client`, async (t) => {
    const dashboard = await open(t);
    const card = dashboard.card(LOOK_UP);
    await dashboard.tab("Limits");
    assert.equal(await dashboard.lookUp(typed), `${client} Nothing is recorded for this key. Its limit is 5 per hour.`);
    await dashboard.press("Reset", card);
    assert.match(await dashboard.outcome(LOOK_UP), /^Nothing was recorded for .* in limit api, so nothing changed\./);

    for (let i = 0; i < 5; i++) await visit(ip);
    assert.match(await dashboard.lookUp(typed), /It has 0 left of 5 per hour\. That rises in \d+ minutes\.$/);
    await dashboard.press("Reset", card);
    assert.equal(await dashboard.outcome(LOOK_UP), `Reset ${client} in limit api. It has 5 left of 5 per hour.`);
    assert.equal(await visit(ip), 200);

    await dashboard.press("Change plan", card);
    await dashboard.choose("New plan", "Blocked");
    await dashboard.confirm("Change plan");
    assert.match(await dashboard.text(LOOK_UP, ".state"), /It is blocked/);
    assert.notEqual(await visit(ip), 200);
  });
}

test("each state of a key is said plainly, and a result goes when its inputs change", async (t) => {
  await weir.api("POST", "/limits/bucket", { key: "ann", cost: 8 });
  for (let i = 0; i < 2; i++) await weir.api("POST", "/limits/login", { key: "ann" });
  const dashboard = await open(t);
  await dashboard.tab("Limits");
  assert.match(await dashboard.lookUp("198.51.100.1"), /on this limit's allow list, so it is never limited/);
  assert.match(await dashboard.lookUp("198.51.100.2"), /on this limit's deny list, so it gets 403/);
  await dashboard.choose("Limit", "bucket");
  assert.match(await dashboard.lookUp("ann"), /^ann It has 42 left of a burst of 50, which refills at 10 per hour\./);
  await dashboard.choose("Limit", "login");
  assert.equal(await dashboard.text(LOOK_UP, ".state"), "ann It is locked out for up to 3 hours.");
  await dashboard.page.getByLabel("Address or key").fill("bob");
  assert.equal(await dashboard.text(LOOK_UP), "");
});
