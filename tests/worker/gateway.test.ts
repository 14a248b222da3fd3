// What the gateway needs the real runtime for: Web Crypto, a service binding, and the Cache API.
import assert from "node:assert/strict";
import { createHmac, generateKeyPairSync, sign } from "node:crypto";
import { test } from "node:test";
import { bundle } from "../../npm/local/workerd.ts";
import { raw } from "./support/raw.ts";
import { API_KEY, eventually, startWeir } from "./support/weir.ts";

test("RS256 and ES256 tokens are verified with the published keys, and with nothing else", async (t) => {
  const pairs = {
    RS256: generateKeyPairSync("rsa", { modulusLength: 2048 }),
    ES256: generateKeyPairSync("ec", { namedCurve: "P-256" }),
  };
  const keys = Object.entries(pairs).map(([kid, { publicKey }]) => ({ kid, ...publicKey.export({ format: "jwk" }) }));
  keys.push({ kid: "broken", kty: "EC", crv: "P-256", x: "AA", y: "!" });
  const config = `
jwt = { jwks_url = "{origin}/keys", issuer = "us", audience = "api" }
limits.api = { limit = 50, per = "1h", plans = { pro = 99 } }
routes = [{ path = "/", limits = [{ name = "api", by = "jwt:sub", plan = "jwt:plan" }] }]`;
  const weir = await startWeir({ config, isolates: 2, origin: () => ({ body: JSON.stringify({ keys }) }) }, t);

  const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const by = (key) => (message) => sign("sha256", Buffer.from(message), { key, dsaEncoding: "ieee-p1363" });
  let isolate = 0;
  async function isBelieved(header, signer) {
    const message = `${encode(header)}.${encode({ sub: "ann", plan: "pro", iss: "us", aud: "api" })}`;
    const headers = { authorization: `Bearer ${message}.${signer(message).toString("base64url")}` };
    const response = await weir.fetch("/", { headers, isolate: isolate++ });
    return response.headers.get("ratelimit-policy").includes("q=99");
  }
  for (const [alg, { privateKey, publicKey }] of Object.entries(pairs)) {
    assert.ok(await isBelieved({ alg, kid: alg }, by(privateKey)), alg);
    assert.ok(await isBelieved({ alg }, by(privateKey)), alg);
    const pem = publicKey.export({ format: "pem", type: "spki" });
    for (const [header, signer] of [
      [{ alg, kid: alg }, (message) => by(privateKey)(`${message}x`)],
      [{ alg, kid: alg }, () => Buffer.alloc(64)],
      [{ alg, kid: alg }, () => Buffer.alloc(0)],
      [{ alg, kid: "broken" }, by(privateKey)],
      [{ alg: "HS256", kid: alg }, (message) => createHmac("sha256", pem).update(message).digest()],
    ]) {
      assert.equal(await isBelieved(header, signer), false, JSON.stringify(header));
    }
  }
  assert.ok(weir.origin.requests.filter(({ url }) => url === "/keys").length <= 2);
});

test("with an ORIGIN binding, requests, snapshots and pushes to a path go through it, with the secret", async (t) => {
  const contents = `const seen = [];
    export default { fetch(request) {
      const { pathname } = new URL(request.url);
      if (pathname === "/seen") return Response.json(seen);
      const names = ["weir-origin-secret", "x-forwarded-host", "x-forwarded-proto"];
      seen.push([pathname, ...names.map((name) => request.headers.get(name))].join(" ").trim());
      return new Response("from the binding");
    } };`;
  const key = "a-key-for-a-public-host";
  const config = `
origin = "https://site.invalid"
caches.pages.ttl = "1m"
snapshots.own = { url = "/prices", every = "1m" }
snapshots.other = { url = "{origin}/rates", every = "1m" }
queues.jobs.push = "/hook"
routes = [{ path = "/cached", cache = "pages" }]`;
  const weir = await startWeir(
    {
      config,
      host: "shop.test",
      workers: [{ name: "site", modules: await bundle(contents) }],
      services: { ORIGIN: "site" },
      bindings: { WEIR_ORIGIN_SECRET: "the-secret", WEIR_API_KEY: key },
    },
    t,
  );
  const headers = { "x-forwarded-host": "forged.test", "x-forwarded-proto": "ftp", "weir-origin-secret": "forged" };
  for (const path of ["/page", "/cached"]) {
    assert.equal(String((await raw(weir.url() + path, { headers })).body), "from the binding");
  }
  await weir.api("POST", "/queues/jobs/jobs", { payload: 1 }, { key });
  assert.equal(await weir.cron(), "ok");
  await eventually(async () =>
    assert.deepEqual((await (await weir.fetch("/seen")).json()).toSorted(), [
      "/cached the-secret shop.test http",
      "/hook the-secret",
      "/page the-secret shop.test http",
      "/prices the-secret",
    ]),
  );
  const overTheNetwork = weir.origin.requests.map(({ url, headers }) => [url, headers["weir-origin-secret"]]);
  assert.deepEqual(overTheNetwork, [["/rates", undefined]]);
});

test("600 keyless reads of new keys from one address, on short-lived isolates, have a bounded cost", async (t) => {
  const config = 'redis.timeout = "10s"\ncounters.views.public = true';
  const weir = await startWeir({ config, isolates: 4, requestsPerIsolate: 6 }, t);
  const [statuses, startedAt] = [[], Date.now()];
  const read = async (_, lane) => {
    for (let n = 0; n < 30; n++) {
      const options = { key: null, isolate: lane };
      statuses.push((await weir.api("GET", `/counters/views?key=${lane}-${n}`, undefined, options)).status);
    }
  };
  const { commands } = await weir.redis.measure(() => Promise.all(Array.from({ length: 20 }, read)));
  const minutes = Math.floor(Date.now() / 60_000) - Math.floor(startedAt / 60_000) + 1;
  const served = statuses.filter((status) => status === 200).length;
  t.diagnostic(`${served} served, for ${commands} commands, in ${minutes} calendar minutes`);
  assert.deepEqual(new Set(statuses), new Set([200, 429]));
  assert.ok(served <= 250 * minutes && commands <= 800 * minutes);
});

test("a wrapped handler gets an unmatched request as it is, but never a forged host or Weir's key", async (t) => {
  const wrapped = () =>
    bundle(`
      import { weir } from "./src/runtime/worker.js";
      export default weir("", { fetch: ({ headers }) => Response.json(Object.fromEntries(headers)) });`);
  const weir = await startWeir({ bundle: wrapped, migrate: false }, t);
  const seen = async (headers) => (await weir.fetch("/", { headers })).json();
  assert.equal((await seen({ authorization: "Bearer mine" })).authorization, "Bearer mine");
  assert.equal((await seen({ authorization: `Bearer ${API_KEY}` })).authorization, undefined);
  assert.equal((await seen({ "x-forwarded-host": "forged.test" }))["x-forwarded-host"], new URL(weir.url()).host);
});
