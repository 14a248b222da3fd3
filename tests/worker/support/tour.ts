import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { eventually, withTestTimeout } from "./weir.ts";

const BROWSER = { "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0" };

/** Spares a project's test the outages that a busy machine would cause. */
export function raiseTimeout(project: string): void {
  const file = join(project, "weir.toml");
  writeFileSync(file, withTestTimeout(readFileSync(file, "utf8")));
}

/** What a new user tries on the example config and the demo site. */
export async function tour({ url, adminKey }: { url: string; adminKey: string | undefined }): Promise<void> {
  const json = async (path: string) => (await fetch(url + path)).json();

  const first = await fetch(`${url}/posts/weirs`, { headers: BROWSER });
  assert.match(first.headers.get("ratelimit") ?? "", /;r=\d+/);
  const page = await first.text();
  assert.match(page, /A weir holds a river/);
  const second = await fetch(`${url}/posts/weirs`, { headers: { ...BROWSER, "cf-connecting-ip": "192.0.2.2" } });
  assert.match(second.headers.get("cache-status") ?? "", /; ?hit/);
  assert.equal(await second.text(), page);
  await eventually(async () => (await json("/_weir/v1/counters/views?key=weirs")).values.weirs === 2);

  const statuses = [];
  while (statuses.length < 6) statuses.push((await fetch(`${url}/login`, { method: "POST" })).status);
  assert.deepEqual(statuses, [200, 200, 200, 200, 200, 429]);

  const cron = await fetch(`${url}/_weir/v1/cron`, {
    method: "POST",
    headers: { authorization: `Bearer ${adminKey}` },
  });
  assert.equal(cron.status, 200, await cron.text());
  await eventually(async () => assert.deepEqual((await json("/popular.json")).items, [{ key: "weirs", score: 2 }]));
}
