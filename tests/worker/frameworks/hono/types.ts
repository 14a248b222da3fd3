// Never run: `tsc` must accept each line, but for those that it is told to refuse.
import { env } from "cloudflare:workers";
import { Hono } from "hono";
import { type Client, client, WeirEntrypoint, WeirError, weir } from "weir";
import { connect, type Decision } from "weir/client";
import { rateLimit } from "weir/hono";
import { Ratelimit } from "weir/upstash";
import config from "./weir.toml";

export { WeirEntrypoint };

export const inline = weir(config, {
  async fetch(request, env, ctx) {
    const { allowed, headers }: Decision = await env.WEIR.limit("api", { key: request.url });
    const report: { total: number } = await env.WEIR.remember("queries", "report", async () => ({ total: 1 }));
    ctx.waitUntil(env.WEIR.addToCounter("views", [{ key: "a", by: report.total }]));
    return allowed ? env.ASSETS.fetch(request) : new Response(null, { status: 429, headers });
  },
  async scheduled({ cron }, env) {
    await env.WEIR.withLock(cron, ({ fence }) => fence + 1);
  },
}) satisfies ExportedHandler<Env>;

const handlers: ExportedHandler<CloudflareBindings> = { fetch: () => new Response(), queue: (batch) => batch.ackAll() };
export const annotated = weir(config, handlers);
export const plainHono = weir(config, new Hono().use(rateLimit("api", { key: (c) => c.req.header("x-user") })));
export const alone = weir(config);
export const clients: Client[] = [env.WEIR, client, connect({ url: "https://example.com" }), connect({ service: {} })];

export async function results(): Promise<unknown[]> {
  const lock = await client.acquireLock({ key: "a", ttl_ms: 1 });
  const entry = await client.getValue("queries", { key: "a" });
  const bytes: Uint8Array | undefined = (await client.getValue("queries", { key: "a", type: "bytes" })).value;
  const ids: string[] | null = (await client.publish("purges", [{ payload: 1 }])).ids;
  const id: string | null = (await client.publish("purges", { payload: [1] })).id;
  for await (const event of client.follow<{ cache: string }>("purges")) if (!event.missed) event.payload.cache.trim();
  await client.getStatus().catch((error) => error instanceof WeirError && error.status.toFixed());
  return [lock.acquired && lock.fence, entry.found && entry.value.trim(), bytes, ids, id];
}

client.limit("in-code", { key: "a", rule: { limit: 1, per: "1m" } });
client.peekLimit("in-code", { key: "a", rule: { limit: 1, per: "1m" } });
rateLimit("in-code", { limit: 1, per: "1m" });
new Ratelimit({ weir: client, limiter: Ratelimit.tokenBucket(1, "1 s", 5), analytics: true });

// @ts-expect-error: weir.toml has no such limit
client.limit("apj", { key: "a" });
// @ts-expect-error: that is a counter's name
rateLimit("views");
// @ts-expect-error: the key is required
client.limit("api", {});
// @ts-expect-error: there is no such field
client.addToCounter("views", { key: "a", bye: 1 });
// @ts-expect-error: a lock that was not acquired has no fence
client.acquireLock({ key: "a", ttl_ms: 1 }).then((lock) => lock.fence);
