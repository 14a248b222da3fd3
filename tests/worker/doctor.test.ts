import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { Front } from "../../npm/local/front/index.ts";
import { run, start, WEIR } from "./support/command.ts";
import { startOrigin } from "./support/origin.ts";

async function startRedis(t, options) {
  const redis = await Front.start(options);
  t.after(() => redis.stop());
  return redis;
}

const secretsOf = (redis, name = "UPSTASH_REDIS") =>
  `${name}_REST_URL=${redis.url}\n${name}_REST_TOKEN=${redis.token}\n`;
const inProject = (secrets) => ({ cwd: scratch({ ".deploy.vars": secrets }), env: {} });
const doctor = (secrets) => run([...WEIR, "doctor", "--redis"], inProject(secrets));

test("doctor prints each finding with its advice, and fails when Weir does", async (t) => {
  const findings = [
    { check: "d1", level: "ok", detail: "migrated" },
    { check: "redis", level: "fail", detail: "refused the token", advice: "Set it again." },
  ];
  const weir = await startOrigin(() => ({ status: 503, body: JSON.stringify({ ok: false, findings }) }));
  t.after(() => weir.stop());
  const { code, stdout } = await run([...WEIR, "doctor", `${weir.url}/`], { env: { WEIR_ADMIN_KEY: "new, old" } });
  assert.equal(stdout, "ok    d1     migrated\nfail  redis  refused the token\n             Set it again.\n");
  assert.equal(code, 1);
  const [{ url, headers }] = weir.requests;
  assert.deepEqual([url, headers.authorization], ["/_weir/v1/status", "Bearer new"]);
});

test("doctor --redis runs every script in under 500 commands, says so, and leaves the database as it was", async (t) => {
  const redis = await startRedis(t);
  await redis.call("SET", "weir:lock:mine", "kept");
  let scripts = "";
  redis.before = (commands) => {
    for (const [name, source] of commands) if (/^EVAL(_RO)?$/i.test(name)) scripts += source;
  };
  const { code, stdout, stderr } = await doctor(secretsOf(redis));
  assert.equal(code, 0, stdout + stderr);
  assert.doesNotMatch(stdout, /^(warn|fail)/m);

  const { commands } = await redis.usage();
  const said = Number(/about (\d+) Redis commands/.exec(stdout)[1]);
  assert.ok(commands < 500 && Math.abs(said - commands) < commands / 10, `said ${said}, and used ${commands}`);
  assert.deepEqual(await redis.call("KEYS", "*"), ["weir:lock:mine"]);

  // A new script needs a trial in npm/cli/doctor/trials.ts.
  const neverSent = globSync(packaged("lua/**/*.lua")).filter((file) => {
    const lines = readFileSync(file, "utf8").split("\n");
    return lines.some((line) => !line.includes("--") && !scripts.includes(line.trim()));
  });
  assert.deepEqual(neverSent, []);
});

test("doctor --redis tries the cache's own Redis too, and cleans up after Ctrl-C", async (t) => {
  const [redis, cacheRedis] = await Promise.all([startRedis(t), startRedis(t)]);
  const secrets = secretsOf(redis) + secretsOf(cacheRedis, "CACHE_REDIS");
  const { child, ended } = start([...WEIR, "doctor", "--redis"], inProject(secrets));
  cacheRedis.before = async () => {
    if (!child.killed && (await cacheRedis.call("DBSIZE")) > 0) child.kill("SIGINT");
  };
  assert.equal((await ended).code, 130);
  assert.deepEqual([await redis.call("DBSIZE"), await cacheRedis.call("DBSIZE")], [0, 0]);
});

test("doctor --redis names a wrong token, a wrong address and a database that evicts", async (t) => {
  const redis = await startRedis(t);
  await redis.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "100mb");
  for (const [secrets, message] of [
    [secretsOf({ url: redis.url, token: "wrong" }), /^fail +redis .*token/m],
    [secretsOf({ url: redis.url.replace("http", "redis"), token: "t" }), /must be the https:\/\/ address/],
    [`UPSTASH_REDIS_REST_URL=${redis.url}`, /UPSTASH_REDIS_REST_TOKEN is not/],
    ["", /put UPSTASH_REDIS_REST_URL and UPSTASH_REDIS_REST_TOKEN in \.deploy\.vars/],
    [secretsOf(redis), /^fail +redis:eviction/m],
  ]) {
    const { code, stdout, stderr } = await doctor(secrets);
    assert.equal(code, 1);
    assert.match(stdout + stderr, message);
  }
});

test("doctor --redis passes on a server without key locking, and does not guess an eviction policy", async (t) => {
  const redis = await startRedis(t, { keyLocking: false });
  redis.before = (commands) => {
    for (const command of commands.filter(([name]) => name === "INFO")) command[1] = "cpu";
  };
  const { code, stdout } = await doctor(secretsOf(redis));
  assert.equal(code, 0, stdout);
  assert.match(stdout, /^unknown +redis:eviction /m);
});

// Each is put in front of every script, and undoes the care that the scripts take over one difference of gopher-lua.
const FAULTS = {
  "a failed match goes straight to tonumber": `
    local match, to_number, failed = string.match, tonumber, nil
    local string = setmetatable({ match = function(text, pattern, at)
      failed = not match(text, pattern, at or 1) and { text, pattern, at or 1 } or nil
      return match(text, pattern, at or 1)
    end }, { __index = string })
    local function tonumber(value, ...)
      local last = failed
      failed = nil
      if last and (not value or value == "") then return to_number(match(unpack(last))) end
      return to_number(value, ...)
    end`,
  "an infinite score is read as a number": `
    local call = redis.call
    local redis = setmetatable({ call = function(name, ...)
      local reply = call(name, ...)
      for i, score in ipairs(name == "ZMSCORE" and reply or {}) do reply[i] = score and tonumber(score) and score or false end
      return reply
    end }, { __index = redis })`,
  "a long list is put on the stack whole": `
    local concat, whole = table.concat, unpack
    local table = setmetatable({ concat = function(list, ...) concat(list, " ") return concat(list, ...) end }, { __index = table })
    local function unpack(list, ...) select("#", whole(list, 1, math.min(#list, 7000))) return whole(list, ...) end`,
};

const SYMPTOMS = [
  /^fail +counters .*The Worker's log:.*value expected/ms,
  /^fail +cache:values .*got \[\]/m,
  /^fail +(counters|queues) .*overflow/ms,
];

async function doctorOn(t, lua, prelude = "") {
  const redis = await startRedis(t, { lua });
  redis.before = (commands) => {
    for (const command of commands.filter(([name]) => /^EVAL(_RO)?$/i.test(name))) {
      command[1] = String(command[1]).replace(/^(#!.*\n)?/, (flags) => `${flags}${prelude}\n`);
    }
  };
  const result = await doctor(secretsOf(redis));
  assert.equal(await redis.call("DBSIZE"), 0);
  return result;
}

test("doctor --redis passes on gopher-lua, and on C Lua even with the three faults", async (t) => {
  for (const [lua, prelude] of [["gopher"], ["c", Object.values(FAULTS).join("")]]) {
    const { code, stdout } = await doctorOn(t, lua, prelude);
    assert.equal(code, 0, stdout);
  }
});

for (const [index, [fault, prelude]] of Object.entries(FAULTS).entries()) {
  test(`doctor --redis fails on gopher-lua when ${fault}`, async (t) => {
    const { code, stdout } = await doctorOn(t, "gopher", prelude);
    assert.equal(code, 1);
    assert.match(stdout, SYMPTOMS[index]);
  });
}
