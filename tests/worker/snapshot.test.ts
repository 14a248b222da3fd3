import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, test } from "node:test";
import { eventually, startWeir } from "./support/weir.ts";

const config = `
[redis]
timeout = "2s" # on a busy machine, a new isolate can take longer than the default

[counters.sales]

[rankings.week]
counter = "sales"
window = "7d"

[rankings.trending]
counter = "sales"
window = "7d"
half_life = "1d"

[snapshots.report]
url = "/report"
timeout = "2s"
fallback = "[]"

[[routes]]
path = "/report.bin"
snapshot = "report"`;

const report = randomBytes(2 ** 20);
const weir = await startWeir({ config, isolates: 3, origin: () => ({ body: report }) });
after(() => weir.stop());

const stampede = (isolate: number) =>
  Promise.all(
    Array.from({ length: 20 }, async () => {
      const response = await weir.fetch("/report.bin", { isolate });
      return { headers: response.headers, body: Buffer.from(await response.arrayBuffer()) };
    }),
  );

test("before the first build, requests get the fallback and the origin gets none", async () => {
  for (const { body } of await stampede(0)) assert.equal(String(body), "[]");
  assert.equal(weir.origin.requests.length, 0);
  assert.deepEqual((await weir.api("GET", "/rankings/week")).body, { items: [], built_at: null, degraded: false });
});

test("D1 ranks by score and then bytewise", async () => {
  const at = new Date(Date.now() - 86_400_000).toISOString();
  const sales = [{ key: "😀" }, { key: "\uffff" }, { key: "a\0" }, { key: "a" }, { key: "old", by: 3, at }];
  await weir.api("POST", "/counters/sales", sales);
  assert.equal(await weir.cron(), "ok");
  const items = async (name: string) =>
    (await weir.api("GET", `/rankings/${name}`, undefined, { isolate: 1 })).body.items;
  const ties = ["a", "a\0", "\uffff", "😀"].map((key) => ({ key, score: 1 }));
  assert.deepEqual(await items("week"), [{ key: "old", score: 3 }, ...ties]);
  const [first] = await items("trending");
  assert.ok(first.score > 1.45 && first.score <= 1.5, "a day, or an hour more if the hour has just turned");
});

test("a snapshot is served whole, and revalidates", async () => {
  // The data centre keeps the fallback for a second.
  await eventually(async () => assert.notEqual(await (await weir.fetch("/report.bin")).text(), "[]"));
  const replies = await stampede(1);
  for (const { body } of replies) assert.ok(body.equals(report));
  const headers = { "if-none-match": replies[0].headers.get("etag") };
  assert.equal((await weir.fetch("/report.bin", { headers, isolate: 1 })).status, 304);
});

test("a body that never ends, and then a dead Redis, leave the last good copy", async () => {
  weir.origin.handler = (_request, response) => void response.writeHead(200).write("half");
  assert.match(JSON.stringify((await weir.admin("POST", "/cron")).body), /took more than 2s/);
  weir.redis.fail("hung");
  for (const { headers, body } of await stampede(2)) {
    assert.ok(body.equals(report));
    assert.equal(headers.get("weir-degraded"), "1");
    assert.ok(Number(headers.get("age")) >= 2);
  }
});
