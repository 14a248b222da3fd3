// The real wrangler, against a stand-in for Cloudflare's API on loopback.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { scratch } from "../../npm/lib/scratch.ts";
import { run, succeed, WEIR } from "./support/command.ts";
import { startOrigin } from "./support/origin.ts";

const SECRETS = `UPSTASH_REDIS_REST_URL=https://redis.example.com\r
UPSTASH_REDIS_REST_TOKEN = "a token"\r
WEIR_SECRET=0123456789abcdef0123\r
WEIR_API_KEY=\r
`;

async function startAccount(t) {
  const account = { steps: [], databases: [], secrets: undefined };
  const found = (result) => ({ body: JSON.stringify({ success: true, errors: [], messages: [], result }) });
  const noWorker = {
    status: 404,
    body: JSON.stringify({ success: false, errors: [{ code: 10007, message: "none" }] }),
  };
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
    if (path.includes("/weir") && !account.secrets) return noWorker;
    return found({ id: "id", subdomain: "example", enabled: true });
  });
  t.after(() => api.stop());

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
  return { account, write, deploy: (...args) => run([...WEIR, "deploy", ...args], { cwd, env }) };
}

test("a first deploy creates D1, migrates it, and only then uploads the code with its secrets", async (t) => {
  const { account, write, deploy } = await startAccount(t);
  write(".deploy.vars", `\ufeff${SECRETS}`);
  const { code, stderr } = await deploy();
  assert.equal(code, 0, stderr);
  assert.deepEqual(account.steps, ["create", "migrate", "upload"]);
  assert.deepEqual(Object.fromEntries(account.secrets), {
    UPSTASH_REDIS_REST_URL: "https://redis.example.com",
    UPSTASH_REDIS_REST_TOKEN: "a token",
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
  write("weir.toml", '\norgin = "https://example.com"');
  await refused(/weir\.toml.*line 2.*orgin/s);
  assert.deepEqual(account.steps, []);
});
