// The guides to logins and to LLM APIs, with the configs and commands that they print.
import assert from "node:assert/strict";
import { createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { after, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { gunzipSync, gzipSync } from "node:zlib";
import { runConsole, samples } from "./support/manual.ts";
import { open, raw } from "./support/raw.ts";
import { API_KEY, eventually, startWeir } from "./support/weir.ts";

const JWT_SECRET = "jwt-secret-0123456789";
const times = (count, each) => Promise.all(Array.from({ length: count }, (_, index) => each(index)));

function startGuide(guide, more = "") {
  const config = `redis.timeout = "10s"\n${samples(`docs/guides/${guide}.md`, "toml").join("\n")}${more}`;
  return startWeir({ config, isolates: 3, bindings: { WEIR_JWT_SECRET: JWT_SECRET } });
}

async function runCommands(guide, weir, variables = {}) {
  const steps = samples(`docs/guides/${guide}.md`, "console").join("");
  await runConsole(steps, { WEIR_URL: weir.url(), WEIR_API_KEY: API_KEY, ...variables });
}

describe("protecting a login", { timeout: 120_000 }, async () => {
  const weir = await startGuide("login");
  after(() => weir.stop());
  weir.origin.handler = ({ body }) => ({ status: body.includes("right") ? 302 : 401 });
  const logIn = async (body, n = 0) =>
    (await weir.fetch("/login", { method: "POST", body, isolate: n, ip: `198.51.100.${n}` })).status;
  const form = (username, password) => new URLSearchParams({ username, password });

  test("its commands print what it says", () => runCommands("login", weir));

  test("30 wrong passwords at once, from 30 addresses, reach the origin three times", async () => {
    const multipart = new FormData();
    multipart.set("username", " BOB");
    const bodies = [form("bob", "wrong"), multipart, JSON.stringify({ username: "Bob" })];
    const before = weir.origin.requests.length;
    const statuses = await times(30, (n) => logIn(bodies[n % 3], n));
    assert.deepEqual(statuses.toSorted(), [...Array(3).fill(401), ...Array(27).fill(429)]);
    assert.equal(weir.origin.requests.length - before, 3);
  });

  test("right passwords are never charged, and arrive intact", async () => {
    for (let n = 0; n < 12; n++) assert.equal(await logIn(form("Cy", "right"), n), 302);
    assert.equal(String(weir.origin.requests.at(-1).body), "username=Cy&password=right");
    assert.equal((await weir.api("GET", "/limits/account?key=cy")).body.remaining, 3);
  });

  test("a padded body is refused, whether or not it states its length", async () => {
    const body = Buffer.from(`a=${"x".repeat(70_000)}&username=bob`);
    for (const headers of [{}, { "transfer-encoding": "chunked" }]) {
      assert.equal((await raw(`${weir.url()}/login`, { method: "POST", headers }, body)).status, 413);
    }
  });
});

describe("metering an LLM API", { timeout: 200_000 }, async () => {
  const downloads = '[[routes]]\npath = "/files"\nlimits = [{ name = "replies", by = "jwt:sub" }]';
  const trial = `
[limits.trial]
limit = 1
per = "1h"
shadow = true
[[routes]]
path = "/trial"
limits = [{ name = "trial", cost_from = "json:usage.total_tokens" }]`;
  const weir = await startGuide("llm", downloads + trial);
  after(() => weir.stop());

  const FIRST = 'data: {"choices":[{"delta":{"content":"Hello"}}],"usage":null}\n\n';
  const last = (tokens) => `data: {"choices":[],"usage":{"total_tokens":${tokens}}}\n\ndata: [DONE]\n\n`;
  function token(sub, plan) {
    const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
    const message = `${encode({ alg: "HS256" })}.${encode({ sub, plan })}`;
    return `${message}.${createHmac("sha256", JWT_SECRET).update(message).digest("base64url")}`;
  }
  const as = (user, plan) => ({ method: "POST", headers: { authorization: `Bearer ${token(user, plan)}` } });
  const chat = (isolate = 0) => `${weir.url(isolate)}/v1/chat/completions`;
  const left = async (limit, user, plan = "") =>
    (await weir.api("GET", `/limits/${limit}?key=${user}${plan && `&plan=${plan}`}`)).body.remaining;
  const comesTo = (expected, ...which) => eventually(async () => assert.equal(await left(...which), expected));

  /** The origin's responses from now on, which the test ends. */
  function streams({ start = true } = {}) {
    const responses = [];
    weir.origin.handler = (_, response) => {
      response.setHeader("content-type", "text/event-stream");
      if (start) response.write(FIRST);
      responses.push(response);
    };
    return responses;
  }

  test("its commands print what it says", async () => {
    weir.origin.handler = () => ({ headers: { "content-type": "text/event-stream" }, body: FIRST + last(5000) });
    await runCommands("llm", weir, { TOKEN: token("ada") });
  });

  test("100 streams at once never reserve past the budget, and pay the sum of their real costs", async () => {
    await weir.api("PUT", "/limits/tokens/plan", { key: "bo", limit: 60_500 });
    const responses = streams();
    const replies = await times(100, (n) => open(chat(n), as("bo", "pro")));
    const admitted = replies.filter((reply) => reply.statusCode === 200);
    assert.deepEqual([admitted.length, responses.length, await left("tokens", "bo")], [60, 60, 500]);
    // Each has its first event while the origin is still working.
    for (const reply of admitted) assert.equal(String(await eventually(() => reply.read())), FIRST);

    for (const [n, response] of responses.entries()) response.end(last(20 * n));
    await Promise.all(replies.map((reply) => buffer(reply)));
    await comesTo(60_500 - 20 * ((59 * 60) / 2), "tokens", "bo");
    await comesTo(100, "replies", "bo", "pro");
  });

  test("a client that hangs up frees its slot at once, and pays for the whole reply", async () => {
    for (const [user, start] of Object.entries({ during: true, before: false })) {
      const responses = streams({ start });
      const client = request(chat(), { agent: false, ...as(user) }).on("error", () => {});
      client.end();
      await (start ? once(client, "response") : eventually(() => responses.length === 1));
      assert.equal(await left("replies", user), 1);
      client.socket.resetAndDestroy();
      await comesTo(2, "replies", user);
      for (let n = 0; n < 3; n++) await sleep(50, responses[0].write(FIRST));
      responses[0].end(last(7000));
      await comesTo(13_000, "tokens", user);
    }
  });

  test("a reply that a shadow limit would have refused arrives intact", async () => {
    const body = JSON.stringify({ usage: { total_tokens: 9 } });
    weir.origin.handler = () => ({ body });
    for (let n = 0; n < 6; n++) {
      assert.equal(await (await weir.fetch("/trial", { signal: AbortSignal.timeout(20_000) })).text(), body);
    }
  });

  test("a JSON reply is read whatever its size or compression, and arrives intact", async () => {
    const text = Buffer.from(
      JSON.stringify({ text: randomBytes(2 << 20).toString("hex"), usage: { total_tokens: 9 } }),
    );
    weir.origin.handler = () => ({ body: text });
    const plain = await raw(chat(), as("plain"));
    assert.deepEqual([plain.headers["content-length"], plain.body.equals(text)], [`${text.length}`, true]);
    await comesTo(19_991, "tokens", "plain");

    weir.origin.handler = () => ({ headers: { "content-encoding": "gzip" }, body: gzipSync(text) });
    const zipped = await raw(chat(), { method: "POST", headers: { ...as("zip").headers, "accept-encoding": "gzip" } });
    assert.ok(gunzipSync(zipped.body).equals(text));
    await comesTo(19_991, "tokens", "zip");
  });

  test("a reply that breaks off is an error for the client, and keeps its estimate", async () => {
    for (const url of [chat(), `${weir.url()}/files`]) {
      const responses = streams();
      const reply = await open(url, as("cut"));
      responses[0].destroy();
      await assert.rejects(buffer(reply));
      await comesTo(2, "replies", "cut");
    }
    assert.equal(await left("tokens", "cut"), 19_000);
  });

  test("a slot alone is freed when the body ends, is empty, or loses its client", async () => {
    const [url, responses] = [`${weir.url()}/files`, streams()];
    const [ending, leaving] = [await open(url, as("di")), await open(url, as("di"))];
    assert.equal((await raw(url, as("di"))).status, 429);
    assert.equal(String(await eventually(() => ending.read())), FIRST);
    responses[0].end("end");
    assert.equal(String(await buffer(ending)), "end");
    await comesTo(1, "replies", "di");
    // The runtime notices a connection that was closed politely only when it next writes to it.
    leaving.destroy();
    await eventually(async () => {
      responses[1].write(FIRST);
      return (await left("replies", "di")) === 2;
    });
    await eventually(() => responses[1].destroyed);

    for (const reply of [{ status: 204 }, { body: "" }, { body: "x".repeat(1 << 20) }]) {
      weir.origin.handler = () => reply;
      assert.equal(String((await raw(url, as("di"))).body), reply.body ?? "");
      await comesTo(2, "replies", "di");
    }
  });
});
