// What several workloads, and their baselines, have in common.
import { hash } from "node:crypto";
import type { OriginHandler } from "../tests/worker/support/origin.ts";
import type { Load } from "./workload.ts";

/** Per minute. No workload reaches its limit, so every request is charged. */
export const LIMITS = { hot: 10_000_000, usual: 100, visitor: 1_000_000 };

export const many = <T>(count: number, each: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, at) => each(at));

/** A number below `count`, the same for the same seed. Low ones come most often, as on a real site. */
export function skewed(seed: string, count: number): number {
  return Math.floor((count + 1) ** (hash("sha1", seed, "buffer").readUInt32BE() / 2 ** 32)) - 1;
}

export function limitConfig(name: keyof typeof LIMITS): string {
  return `[limits.${name}]\nlimit = ${LIMITS[name]}\nper = "1m"\n`;
}

export const BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";

/** A limit, a cache and a deduped count on every page. The parts are lines of TOML. */
export function gatewayConfig({ rate = `limit = ${LIMITS.visitor}\nper = "1m"`, limit = "", cache = 'ttl = "10m"' }) {
  return `[limits.visitor]
${rate}
${limit}

[caches.pages]
${cache}

[counters.views]
dedupe = "1h"

[[routes]]
path = "/{*rest}"
limits = [{ name = "visitor", by = "ip" }]
cache = "pages"
count = { counter = "views" }`;
}

export function limitChecks(name: keyof typeof LIMITS, key: string): Omit<Load, "title"> {
  return {
    config: limitConfig(name),
    baseline: "limit",
    requests: () => [{ method: "POST", path: `/_weir/v1/limits/${name}`, body: { key } }],
  };
}

export function pagesOf(bytes: number): OriginHandler {
  const body = Buffer.alloc(bytes, '<p class="text">A weir holds a river at a steady level.</p>\n');
  return () => ({ headers: { "content-type": "text/html" }, body });
}

export function cacheHits(bytes: number): Omit<Load, "title"> {
  return {
    config: '[caches.pages]\nttl = "10m"\n[[routes]]\npath = "/{*rest}"\ncache = "pages"',
    baseline: "pages",
    origin: pagesOf(bytes),
    requests: () => [{ path: "/page" }],
  };
}
