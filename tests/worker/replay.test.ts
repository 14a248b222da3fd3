import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { estimateMonth } from "../../npm/cli/replay/month.ts";
import { Simulation } from "../../npm/cli/replay/simulation.ts";
import { readAccessLog } from "../../npm/lib/access-log.ts";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { bundle } from "../../npm/local/workerd.ts";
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
  const config = `[limits.api]\nlimit = 1\nper = "900ms"\n[[routes]]\npath = "/"\nlimits = [{ name = "api", by = "ip" }]`;
  const { refused } = await report(
    config,
    Array.from({ length: 2020 }, (_, second) => line(second, "/")),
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
  const visit = { method: "GET", status: 200, bytes: 512, agent: AGENT };
  const visits = [
    { ...visit, time: Date.UTC(2015, 4, 17), ip: "192.0.2.1", target: "/a" },
    { ...visit, time: Date.UTC(2015, 4, 17, 0, 0, 1), ip: "2001:db8::1", target: "/b" },
  ];
  for (const file of Object.keys(files)) {
    const host = ["virtual-host.log", "proxy.log"].includes(file) ? "example.com" : "";
    const expected = { visits: visits.map((visit) => ({ ...visit, host })), skipped: 0, examples: [], notes: [] };
    assert.deepEqual(await readAccessLog([join(folder, file)]), expected, file);
  }
});

const read = (lines, options) => readAccessLog([join(scratch({ log: lines.join("\n") }), "log")], options);

test("JSON logs of Logpush, Caddy and nginx give the same visit", async () => {
  const time = Date.UTC(2026, 4, 17, 10, 5, 3);
  const [ip, host, target] = ["203.0.113.7", "example.com", "/a?b=1"];
  const logpush = {
    ...{ ClientIP: ip, ClientRequestHost: host, ClientRequestMethod: "GET", ClientRequestURI: target },
    ...{ ClientRequestUserAgent: AGENT, EdgeResponseStatus: 200, EdgeResponseBytes: 512 },
  };
  const caddy = (request) => ({
    ...{ level: "info", ts: time / 1000 + 0.0004, status: 200, size: 512, resp_headers: { Server: ["Caddy"] } },
    request: { host: `${host}:443`, method: "GET", uri: target, headers: { "User-Agent": [AGENT] }, ...request },
  });
  const nginx = { status: "200", body_bytes_sent: "512", http_user_agent: AGENT, host, remote_addr: ip };
  const entries = [
    ...[time * 1e6, time / 1000, "2026-05-17T10:05:03Z"].map((EdgeStartTimestamp) => ({
      ...logpush,
      EdgeStartTimestamp,
    })),
    caddy({ remote_ip: ip, client_ip: ip }),
    caddy({ remote_addr: `${ip}:41342` }),
    caddy({ remote_ip: "10.0.0.2", headers: { "User-Agent": [AGENT], "X-Forwarded-For": [ip, "10.0.0.1"] } }),
    { ...nginx, time_local: "17/May/2026:12:05:03 +0200", request: `GET ${target} HTTP/2.0`, http_x_forwarded_for: "" },
    { ...nginx, time_iso8601: "2026-05-17T10:05:03+00:00", request_method: "GET", request_uri: target },
    { ...nginx, msec: `${time / 1000}.000`, method: "GET", uri: "/a", args: "b=1", remote_addr: "10.0.0.2", xff: ip },
  ];
  for (const entry of entries.map((each) => JSON.stringify(each))) {
    const { visits } = await read([entry]);
    assert.deepEqual(visits, [{ time, ip, host, target, method: "GET", status: 200, bytes: 512, agent: AGENT }], entry);
  }
  await assert.rejects(read([JSON.stringify(logpush)]), /log:1: no field gives the time/);
});

test("behind a proxy, the visitor is the forwarded address", async () => {
  const config = `[limits.api]\nlimit = 10\nper = "1m"\n[[routes]]\npath = "/"\nlimits = [{ name = "api", by = "ip" }]`;
  const lines = Array.from({ length: 30 }, (_, n) => `${line(n, "/", { ip: "10.0.0.2" })} "198.51.100.${n}"`);
  const { refused, notes } = await report(config, lines);
  assert.equal(refused, 0);
  assert.match(notes[0], /30 of 30 lines have a forwarded address, which was taken as the visitor's/);
  assert.equal(JSON.parse(await replay(config, lines, "--json", "--no-forwarded")).refused, 20);
});

test("a forwarded address is found in each place that logs put it, and an upstream's is not taken for it", async () => {
  const proxied = line(0, "/", { ip: "10.0.0.2" });
  for (const [text, ip] of [
    [`${proxied} "192.168.1.9, 198.51.100.1, 10.0.0.1" 0.004`, "198.51.100.1"],
    [`${proxied} rt=0.004 xff="2001:db8::7"`, "2001:db8::7"],
    [line(0, "/", { ip: "198.51.100.1, 10.0.0.1" }), "198.51.100.1"],
    [`${proxied} "-" "127.0.0.1:8080" upstream=10.0.0.9`, "10.0.0.2"],
  ]) {
    assert.equal((await read([text])).visits[0].ip, ip, text);
  }
  assert.match((await read([proxied])).notes[0], /private addresses, as they would through a proxy/);
});

test("one path on two hosts is two pages", async () => {
  const config = `[caches.pages]\nttl = "10m"\n[[routes]]\npath = "/"\ncache = "pages"`;
  const lines = ["a.example", "b.example", "A.example"].map((host, second) => `${host}:443 ${line(second, "/")}`);
  const { cacheHits, originRequests } = await report(config, lines);
  assert.deepEqual({ cacheHits, originRequests }, { cacheHits: 1, originRequests: 2 });
});

test("isolates are short-lived unless told otherwise", async () => {
  const config = `[limits.api]\nlimit = 1\nper = "1h"\n[[routes]]\npath = "/"\nlimits = [{ name = "api", by = "ip" }]`;
  // An isolate remembers a refusal, so only a new one has to ask Redis again.
  const flood = Array.from({ length: 300 }, () => line(0, "/"));
  const scattered = await report(config, flood);
  const warm = JSON.parse(await replay(config, flood, "--json", "--per-isolate", "300"));
  assert.deepEqual([scattered.refused, warm.refused], [299, 299]);
  assert.ok(scattered.commands > 2 * warm.commands, `${scattered.commands} against ${warm.commands}`);
});

test("the report ends with a month's estimate, which has the cron runs of quiet minutes", async () => {
  const day = [line(0, "/a"), line(24 * 3600, "/a")];
  const { month, commands } = await report(COUNTED, day);
  assert.equal(month.use.requests, 30 * (2 + 1440));
  assert.ok(month.use.commands > 30 * commands && month.use.rowsWritten > 0 && month.use.rowsRead > 0);
  assert.match(await replay(COUNTED, day), /Upstash plan +\$0\.00 +free\n.*Workers Free\n.* would run out first/);
});

test("the estimate picks the cheapest plans, and the allowance that runs out first", () => {
  const none = { commands: 0, bytes: 0, rowsRead: 0, rowsWritten: 0 };
  const ofADay = (use, requests) => {
    const month = estimateMonth({ ...none, ...use, cronRuns: 440 }, { ...none, commands: 1 }, requests, 86_400_000);
    const plans = [month.upstash, month.cloudflare].map(({ name, dollars }) => `${name} ${dollars.toFixed(2)}`);
    return [month.use.commands, ...plans, month.runsOutFirst];
  };
  assert.deepEqual(ofADay({ commands: 5000 }, 1000), [180_000, "free 0.00", "Workers Free 0.00", "commands"]);
  assert.deepEqual(ofADay({ commands: 49_000, bytes: 2e9 }, 10_000), [
    ...[1_500_000, "pay as you go 3.00", "Workers Free 0.00", "gigabytes"],
  ]);
  assert.deepEqual(ofADay({ commands: 249_000, rowsWritten: 2e6 }, 998_560), [
    ...[7_500_000, "fixed 10.00", "Workers Paid 21.00", "rowsWritten"],
  ]);
});

test("a simulated Worker has new isolates, one Cache API and subscriptions, all on the simulated clock", async () => {
  const modules = await bundle(`
    let served = 0;
    export default {
      async fetch(request, env) {
        const [began, cached] = [Date.now(), await caches.default.match(request.url)];
        const page = new Response("page").body.pipeThrough(new CompressionStream("gzip"));
        if (!cached) await caches.default.put(request.url, new Response(page, { headers: { "cache-control": "max-age=60" } }));
        const { body } = await fetch(env.UPSTASH_REDIS_REST_URL + "/subscribe/news", {
          method: "POST",
          headers: { authorization: "Bearer " + env.UPSTASH_REDIS_REST_TOKEN, accept: "text/event-stream" },
          signal: AbortSignal.timeout(30_000),
        });
        const events = body.pipeThrough(new TextDecoderStream()).getReader();
        const first = (await events.read()).value.trim();
        await events.read().catch(() => {});
        return Response.json([++served, Boolean(cached), first, Date.now() - began]);
      },
    };`);
  const visit = { call: { url: "https://example.com/" }, wantsBody: true };
  const { outcomes } = await Simulation.run({ modules, start: Date.now() }, (simulation) =>
    simulation.play([visit, visit, { ...visit, freshIsolate: true }]),
  );
  const subscribed = "data: subscribe,news,1";
  assert.deepEqual(
    outcomes.map(({ body }) => JSON.parse(body)),
    [
      [1, false, subscribed, 30_000],
      [2, true, subscribed, 30_000],
      [1, false, subscribed, 30_000],
    ],
  );
});
