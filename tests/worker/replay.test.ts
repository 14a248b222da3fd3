import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { readAccessLog } from "../../npm/lib/access-log.ts";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { run, succeed } from "./support/command.ts";
import { startOrigin } from "./support/origin.ts";

const REPLAY = packaged("scripts/replay");
const AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";

function line(second, target, { ip = "192.0.2.1", method = "GET", status = 200 } = {}) {
  const [, day, month, year, time] = new Date(Date.UTC(2015, 4, 17, 0, 0, second)).toUTCString().split(" ");
  return `${ip} - - [${day}/${month}/${year}:${time} +0000] "${method} ${target} HTTP/1.1" ${status} 512 "-" "${AGENT}"`;
}

function replay(config, lines, ...args) {
  const cwd = scratch({ "weir.toml": config, "access.log": lines.join("\n") });
  return succeed([REPLAY, "access.log", "--config", "weir.toml", ...args], { cwd });
}

const report = async (config, lines) => JSON.parse(await replay(config, lines, "--json"));

const COUNTED = `[counters.views]
[rankings.today]
counter = "views"
window = "24h"
[[routes]]
path = "/{*rest}"
count = { counter = "views" }`;

test("each line is answered with its own status, so only views are counted", async () => {
  const many = Array.from({ length: 1500 }, (_, index) => line(index, `/a?page=${index}`));
  const twoDaysOn = 48 * 3600;
  const others = [200, 304, 206, 301, 404, 429, 500].map((status) => line(twoDaysOn, "/b", { status }));
  const result = await report(COUNTED, [...others, line(twoDaysOn, "/b", { method: "HEAD" }), ...many]);
  const [a, b] = [
    { key: "/a", score: 1500 },
    { key: "/b", score: 2 },
  ];
  assert.deepEqual(result.counters, { views: { total: 1502, top: [a, b] } });
  assert.deepEqual(result.rankings, { today: [b] });
  assert.deepEqual([result.requests, result.allowed, result.refused, result.originRequests], [1508, 1508, 0, 1508]);
  assert.equal(result.dollars.toFixed(6), (result.commands * 0.000002).toFixed(6));
});

test("limits run on the log's clock", async () => {
  const config = `[limits.api]\nlimit = 10\nper = "1m"\n[[routes]]\npath = "/"\nlimits = [{ name = "api", by = "ip" }]`;
  const everyFiveSeconds = Array.from({ length: 120 }, (_, index) => line(5 * index, "/"));
  const { allowed, refused, degraded } = await report(config, [
    ...everyFiveSeconds,
    line(55, "/", { ip: "2001:db8::1" }),
  ]);
  assert.deepEqual({ allowed, refused, degraded }, { allowed: 101, refused: 20, degraded: 0 });
});

test("a long log is cut into batches without moving its clock", async () => {
  const config = `[limits.api]\nlimit = 1\nper = "1s"\n[[routes]]\npath = "/"\nlimits = [{ name = "api", by = "ip" }]`;
  const { refused } = await report(
    config,
    Array.from({ length: 1020 }, (_, second) => line(second, "/")),
  );
  assert.equal(refused, 0);
});

test("lifetimes run on the log's clock, and the config's origin is never called", async (t) => {
  const origin = await startOrigin();
  t.after(() => origin.stop());
  const config = `origin = "${origin.url}"\n[caches.pages]\nttl = "10m"\n[[routes]]\npath = "/"\ncache = "pages"`;
  const seconds = [0, 60, 120, 3600, 3660];
  const { cacheHits, cacheLookups, originRequests } = await report(
    config,
    seconds.map((second) => line(second, "/")),
  );
  assert.deepEqual({ cacheHits, cacheLookups, originRequests }, { cacheHits: 3, cacheLookups: 5, originRequests: 2 });
  assert.deepEqual(origin.requests, []);
});

test("the report names the lines it skipped", async () => {
  const output = await replay(COUNTED, [line(0, "/a"), "", "not a log line", line(1, "*", { method: "OPTIONS" })]);
  assert.match(output, /Allowed +1 +100\.0%/);
  assert.match(output, /Counter "views": 1 in all\n +1 {2}\/a\n/);
  assert.match(output, /Skipped lines: 2\n {2}access\.log:3: not in .*\n {2}access\.log:4: the request is not/);
});

test("a file with no request in it is an error", async () => {
  const cwd = scratch({ "error.log": "[error] something else" });
  for (const [file, message] of [
    ["error.log", /no request in error\.log\n {2}error\.log:1: not in the combined log format/],
    ["none.log.gz", /^error: .*no such file.*none\.log\.gz/],
  ]) {
    const { code, stderr } = await run([REPLAY, file], { cwd });
    assert.equal(code, 1);
    assert.match(stderr, message);
  }
});

test("logs read the same however they were saved", async () => {
  const lines = [line(0, "/a"), line(1, "/b", { ip: "2001:db8::1" })];
  const each = (change) => lines.map(change).join("\n");
  const files = {
    "windows.log": `\ufeff${lines.join("\r\n")}\r\n\r\n`,
    "rotated.log.gz": gzipSync(lines.join("\n")),
    "newest-first.log": lines.toReversed().join("\n"),
    "virtual-host.log": each((text) => `example.com:443 ${text}`),
    "nginx-main.log": each((text) => `${text} "-" 0.004`),
    "coloured-by-grep.log": each((text) => text.replace("GET", "\x1b[01;31mGET\x1b[m")),
    "proxy.log": each((text) => text.replace("GET /", "GET http://example.com/")),
    "other-zone.log": each((text) => text.replace("2015:00", "2015:02").replace("+0000", "+0200")),
    "iso-time.log": each((text) => text.replace(/17\/May\/2015:(\S+) \+0000/, "2015-05-17T$1+00:00")),
  };
  const folder = scratch(files);
  const visit = { method: "GET", status: 200, agent: AGENT };
  const visits = [
    { ...visit, time: Date.UTC(2015, 4, 17), ip: "192.0.2.1", target: "/a" },
    { ...visit, time: Date.UTC(2015, 4, 17, 0, 0, 1), ip: "2001:db8::1", target: "/b" },
  ];
  for (const file of Object.keys(files)) {
    assert.deepEqual(await readAccessLog([join(folder, file)]), { visits, skipped: 0, examples: [] }, file);
  }
});
