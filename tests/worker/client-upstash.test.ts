// weir/upstash, beside the SDK that it stands in for.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Ratelimit as Sdk } from "@upstash/ratelimit";
import { Redis } from "@upstash/redis";
import { connect } from "../../npm/client/index.js";
import { Ratelimit } from "../../npm/upstash.js";
import { API_KEY, startWeir } from "./support/weir.ts";

const server = await startWeir();
after(() => server.stop());
const weir = connect({ url: server.url(), key: API_KEY });
const redis = new Redis({ url: server.redis.url, token: server.redis.token, enableTelemetry: false });

async function story({ limit, getRemaining, resetUsedTokens }) {
  const results = [await limit("ada"), await limit("ada", { rate: 2 }), await getRemaining("ada")];
  results.push(await limit("ada", { rate: -1 }), await limit("ada"), await limit("ada"), await limit("bob"));
  await resetUsedTokens("ada");
  results.push(await limit("ada"));
  await Promise.all(results.map(({ pending }) => pending));
  return results.map(({ success, limit, remaining, reset }) => [success, limit, remaining, reset > Date.now()]);
}

const LIMITERS = { slidingWindow: [3, "1 w"], fixedWindow: [3, "1w"], tokenBucket: [3, "7 d", 3] };
for (const [algorithm, settings] of Object.entries(LIMITERS)) {
  test(`${algorithm} gives the SDK's results`, async () => {
    const sdk = new Sdk({ redis, limiter: Sdk[algorithm](...settings), prefix: algorithm, ephemeralCache: false });
    assert.deepEqual(
      await story(new Ratelimit({ weir, limiter: Ratelimit[algorithm](...settings) })),
      await story(sdk),
    );
  });
}

test("prefixes count apart, and an identifier may be long", async () => {
  const limiter = Ratelimit.slidingWindow(1, "1 h");
  const [first, second] = ["a:b", "a/b"].map((prefix) => new Ratelimit({ weir, limiter, prefix }));
  const token = "é".repeat(2000);
  const results = [await first.limit(token), await second.limit(token), await first.limit(`${token}2`)];
  results.push(await first.limit(token));
  assert.deepEqual(
    results.map(({ success }) => success),
    [true, true, true, false],
  );
});

test("blockUntilReady waits for room, until its timeout", async () => {
  for (const [window, timeout, success] of [
    ["1 s", 30_000, true],
    ["1 h", 50, false],
  ]) {
    const ratelimit = new Ratelimit({ weir, limiter: Ratelimit.slidingWindow(1, window) });
    await ratelimit.limit("waiter");
    assert.equal((await ratelimit.blockUntilReady("waiter", timeout)).success, success);
  }
});

test("what cannot be carried over is refused by name", () => {
  const limiter = Ratelimit.slidingWindow(1, "1 h");
  assert.throws(() => new Ratelimit({ redis, limiter }), /in place of `redis`/);
  assert.throws(() => new Ratelimit({ weir, limiter, enableProtection: true }), /enableProtection/);
  assert.throws(() => new Ratelimit({ weir, limiter, dynamicLimits: true }), /dynamicLimits/);
  assert.throws(() => Ratelimit.fixedWindow(1, "1 hour"), /not a duration/);
});

test("a request that Redis did not decide is allowed, and says so", async () => {
  server.redis.fail("hung");
  for (const timeout of [1, 0]) {
    const ratelimit = new Ratelimit({ weir, limiter: Ratelimit.slidingWindow(1000, "1 h"), timeout });
    const { success, reason } = await ratelimit.limit("outage");
    assert.deepEqual([success, reason], [true, "timeout"]);
  }
});
