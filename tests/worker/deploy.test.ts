// The real wrangler, against a stand-in for Cloudflare's API on loopback.
import assert from "node:assert/strict";
import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { locationNear } from "../../npm/cli/deploy/database.ts";
import { review } from "../../npm/cli/deploy/review.ts";
import { missingSecrets } from "../../npm/cli/deploy/secrets.ts";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { Front } from "../../npm/local/front/index.ts";
import { run, succeed, WEIR } from "./support/command.ts";
import { startOrigin } from "./support/origin.ts";

const SECRETS = `UPSTASH_REDIS_REST_URL=https://redis.example.com\r
UPSTASH_REDIS_REST_TOKEN = "a-token"\r
WEIR_SECRET=0123456789abcdef0123\r
WEIR_API_KEY=\r
`;

/** Loaded into the command, so that the Redis which the secrets name is the one on loopback. */
const localRedis = (url) => `const realFetch = fetch;
globalThis.fetch = (address, init) => realFetch(String(address).replace("https://redis.example.com", "${url}"), init);`;

async function startAccount(t) {
  const account = { steps: [], databases: [], secrets: undefined, hasSubdomain: true };
  const redis = await Front.start({ token: "a-token" });
  const found = (result) => ({ body: JSON.stringify({ success: true, errors: [], messages: [], result }) });
  const refusal = (status, code) => ({
    status,
    body: JSON.stringify({ success: false, errors: [{ code, message: "refused" }] }),
  });
  const api = await startOrigin(async ({ method, url, headers, body }) => {
    const [path] = url.split("?");
    if (path.endsWith("/d1/database") && method === "GET") return found(account.databases);
    if (path.endsWith("/d1/database")) {
      account.steps.push("create");
      account.databases.push({ ...JSON.parse(body), uuid: crypto.randomUUID() });
    }
    if (path.endsWith("/query")) {
      if (body.includes("INSERT INTO") && account.steps.at(-1) !== "migrate") account.steps.push("migrate");
      return found([{ success: true, results: [], meta: { duration: 1 } }]);
    }
    if (path.includes("/d1/database")) return found(account.databases[0]);
    if (method === "PUT" && path.endsWith("/scripts/weir")) {
      const { bindings } = JSON.parse((await new Response(body, { headers }).formData()).get("metadata"));
      account.steps.push("upload");
      account.secrets = bindings.filter(({ type }) => type === "secret_text").map(({ name, text }) => [name, text]);
    }
    if (path.includes("/weir") && !account.secrets) return refusal(404, 10007);
    if (path.endsWith("/secrets")) return found(account.secrets.map(([name]) => ({ name })));
    if (path.endsWith("/schedules") && !account.hasSubdomain) return refusal(403, 10063);
    return found({ id: "id", subdomain: "example", enabled: true });
  });
  t.after(() => Promise.all([api.stop(), redis.stop()]));

  const cwd = scratch();
  await succeed([...WEIR, "init"], { cwd });
  const env = {
    PATH: process.env.PATH,
    HOME: cwd,
    CLOUDFLARE_API_BASE_URL: api.url,
    CLOUDFLARE_API_TOKEN: "test",
    CLOUDFLARE_ACCOUNT_ID: "test",
  };
  const write = (file, text) => writeFileSync(join(cwd, file), text);
  const append = (file, text) => appendFileSync(join(cwd, file), text);
  write("redis.mjs", localRedis(redis.url));
  const deploy = (...args) =>
    run([...WEIR.toSpliced(1, 0, "--import", "./redis.mjs"), "deploy", ...args], { cwd, env });
  return { account, redis, write, append, deploy };
}

test("a first deploy proves Redis, creates D1, migrates it, and only then uploads the code with its secrets", async (t) => {
  const { account, write, append, deploy } = await startAccount(t);
  write(".deploy.vars", `\ufeff${SECRETS}`);
  append("wrangler.toml", '[placement]\nregion = "aws:ap-southeast-2"');
  const { code, stdout, stderr } = await deploy();
  assert.equal(code, 0, stderr);
  assert.match(stdout, /^ok +counters/m);
  assert.equal(account.databases[0].primary_location_hint, "oc");
  assert.deepEqual(account.steps, ["create", "migrate", "upload"]);
  assert.deepEqual(Object.fromEntries(account.secrets), {
    UPSTASH_REDIS_REST_URL: "https://redis.example.com",
    UPSTASH_REDIS_REST_TOKEN: "a-token",
    WEIR_SECRET: "0123456789abcdef0123",
  });
});

test("missing, local or weak secrets, or a bad config, stop a deploy before it changes anything", async (t) => {
  const { account, write, deploy } = await startAccount(t);
  const refused = async (pattern, ...args) => {
    const { code, stderr } = await deploy(...args);
    assert.equal(code, 1);
    assert.match(stderr, pattern);
  };
  await refused(/lacks UPSTASH_REDIS_REST_URL, UPSTASH_REDIS_REST_TOKEN, WEIR_SECRET/);
  await refused(/WEIR_ADMIN_KEY is a local development value/, "--secrets-file", ".dev.vars");
  write(".deploy.vars", `${SECRETS}WEIR_ADMIN_KEY=0123456789abcdef0123, short`);
  await refused(/WEIR_ADMIN_KEY is under 16 characters/);
  write(".deploy.vars", `${SECRETS}WEIR_ORIGIN_SECRET=short\nWEIR_JWT_SECRET=local-0123456789abcdef`);
  await refused(/WEIR_ORIGIN_SECRET is under 16 characters\n.*WEIR_JWT_SECRET is a local development value/);
  write(".deploy.vars", SECRETS.replace("a-token", "another"));
  await refused(/does not work on this Redis, so nothing was deployed/);
  write("weir.toml", 'origin = "http://localhost:3000"');
  await refused(/is a loopback address.*\n +Remedy: name the site's public address/);
  write("weir.toml", '\norgin = "https://example.com"');
  await refused(/weir\.toml.*line 2.*orgin/s);
  assert.deepEqual(account.steps, []);
});

test("a jurisdiction is honoured, error 10063 is explained, and a later deploy does not prove Redis again", async (t) => {
  const { account, redis, write, append, deploy } = await startAccount(t);
  write(".deploy.vars", SECRETS);
  const database = `binding = "DB"\ndatabase_name = "weir"\nmigrations_dir = ${JSON.stringify(packaged("migrations"))}`;
  append("wrangler.toml", `[env.eu]\nname = "weir"\n[[env.eu.d1_databases]]\n${database}\njurisdiction = "eu"`);
  const inEurope = ["--env", "eu", "--secrets-file", ".deploy.vars"];
  account.hasSubdomain = false;
  const first = await deploy(...inEurope, "--skip-doctor");
  assert.equal(first.code, 1);
  assert.match(first.stderr, /no workers\.dev subdomain.*without its cron trigger.*dashboard/s);
  assert.equal(account.databases[0].jurisdiction, "eu");

  account.databases[0].jurisdiction = null;
  assert.match((await deploy(...inEurope)).stderr, /"weir" is not in the jurisdiction "eu"/);
  assert.equal((await redis.usage()).trips, 0);
});

test("each origin that Cloudflare cannot reach is a stop or a warning", () => {
  const triggers = { crons: ["* * * * *"] };
  const domain = { triggers, routes: [{ pattern: "www.example.com", custom_domain: true }] };
  const route = { triggers, route: "example.com/*" };
  const routes = [{ path: "/posts/{id}", cache: "pages" }];
  for (const [config, worker, wanted, hasOrigin = false] of [
    [{ routes }, domain, /^stop .*custom domain.*set "origin"/],
    [{}, domain, /^warn .*custom domain/],
    [{ routes }, domain, /^$/, true],
    [{ routes }, route, /^$/],
    [{ routes }, { triggers }, /^warn .*only the API/],
    [{ origin: "https://origin.example.com" }, domain, /^$/],
    [{ origin: "https://WWW.example.com" }, domain, /^stop .*own custom domain/],
    [{ origin: "http://203.0.113.7:8080" }, route, /^stop .*bare IP address.*host name/],
    [{ origin: "https://[2001:db8::1]" }, route, /^stop .*bare IP address/],
    [{ origin: "http://127.0.0.1:3000" }, route, /^stop .*loopback/],
    [{ origin: "http://shop.localhost" }, route, /^stop .*loopback/],
    [{ origin: "https://app.me.workers.dev" }, { triggers }, /^stop .*1042.*ORIGIN/],
    [{ origin: "https://app.me.workers.dev" }, domain, /^warn .*1042.*ORIGIN/],
    [{ origin: "https://app.me.workers.dev" }, { triggers }, /^$/, true],
    [{}, { ...route, triggers: undefined }, /^warn .*no cron trigger/],
    [{}, { ...route, cache: { enabled: true } }, /^warn Workers Cache/],
  ]) {
    const found = review(config, worker, hasOrigin).map((objection) => Object.values(objection).join(" "));
    assert.match(found.join("\n"), wanted, JSON.stringify([config, worker]));
  }
});

test("a limit by a token's claim needs WEIR_JWT_SECRET, unless the keys come from a URL", () => {
  const routes = [{ path: "/", limits: [{ name: "api", plan: "jwt:plan" }] }];
  const present = ["UPSTASH_REDIS_REST_URL", "UPSTASH_REDIS_REST_TOKEN", "WEIR_SECRET"];
  assert.deepEqual(missingSecrets({ routes }, present), ["WEIR_JWT_SECRET"]);
  assert.deepEqual(missingSecrets({ routes, jwt: { jwks_url: "https://example.com/keys" } }, present), []);
});

test("D1 is placed near the regions of each cloud", () => {
  for (const [location, regions] of Object.entries({
    enam: "aws:us-east-1 aws:ca-central-1 aws:sa-east-1 gcp:us-central1 gcp:southamerica-east1 azure:eastus2",
    wnam: "aws:us-west-2 aws:ca-west-1 gcp:us-west1 azure:westus3",
    weur: "aws:eu-west-1 aws:eu-central-1 gcp:europe-west4 azure:northeurope azure:uksouth",
    eeur: "aws:eu-north-1 gcp:europe-central2 azure:polandcentral",
    apac: "aws:ap-northeast-1 aws:ap-southeast-1 gcp:asia-south1 azure:japaneast",
    oc: "aws:ap-southeast-2 gcp:australia-southeast1 azure:australiaeast",
  })) {
    for (const region of regions.split(" ")) assert.equal(locationNear({ region }), location, region);
  }
  assert.equal(locationNear({ mode: "smart" }), undefined);
});
