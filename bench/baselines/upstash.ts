// What the baselines share: clients at module scope, as Upstash advises.
import { env } from "cloudflare:workers";
import { Ratelimit } from "@upstash/ratelimit";
import { Redis } from "@upstash/redis/cloudflare";

export interface Context {
  waitUntil(work: Promise<unknown>): void;
}

// Calls made together share a trip. Cached pages are text, so no reply is tried as JSON.
export const redis = new Redis({
  url: env.UPSTASH_REDIS_REST_URL,
  token: env.UPSTASH_REDIS_REST_TOKEN,
  enableAutoPipelining: true,
  automaticDeserialization: false,
  enableTelemetry: false,
});

const denied = new Map<string, number>();

export function perMinute(limit: number): Ratelimit {
  return new Ratelimit({ redis, limiter: Ratelimit.slidingWindow(limit, "1 m"), ephemeralCache: denied });
}

export function authorised(request: Request): boolean {
  return request.headers.get("authorization") === `Bearer ${env.WEIR_API_KEY}`;
}

export function pageKey(url: URL): string {
  return `page:${url.pathname}${url.search}`;
}

/** A stored page is one string: its content type, a line break, and its body. */
export async function servePage(url: URL, stored: string | null, context: Context): Promise<Response> {
  if (stored !== null) {
    const end = stored.indexOf("\n");
    return new Response(stored.slice(end + 1), { headers: { "content-type": stored.slice(0, end) } });
  }
  const response = await fetch(env.ORIGIN_URL + url.pathname + url.search);
  const body = await response.text();
  const page = `${response.headers.get("content-type")}\n${body}`;
  if (response.ok) context.waitUntil(redis.set(pageKey(url), page, { ex: 600 }));
  return new Response(body, response);
}
