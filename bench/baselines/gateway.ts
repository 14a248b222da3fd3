import { env } from "cloudflare:workers";
import { LIMITS } from "../inputs.ts";
import { type Context, pageKey, perMinute, redis, servePage } from "./upstash.ts";

const limiter = perMinute(LIMITS.visitor);
const encoder = new TextEncoder();

async function countOnce(ip: string, path: string): Promise<void> {
  const digest = await crypto.subtle.digest("SHA-256", encoder.encode(`${env.WEIR_SECRET}${ip} ${path}`));
  const mark = btoa(String.fromCharCode(...new Uint8Array(digest, 0, 16)));
  if (await redis.set(`seen:${mark}`, 1, { nx: true, ex: 3600 })) await redis.hincrby("views", path, 1);
}

export default {
  async fetch(request: Request, _env: unknown, context: Context): Promise<Response> {
    const url = new URL(request.url);
    const ip = request.headers.get("cf-connecting-ip") ?? "";
    // The SDK sends reads apart from writes. GETEX counts as a write, so it shares the limit's trip.
    const [decision, stored] = await Promise.all([limiter.limit(ip), redis.getex<string>(pageKey(url))]);
    const { success, limit, remaining, reset } = decision;
    const response = success ? await servePage(url, stored, context) : new Response(null, { status: 429 });
    response.headers.set("ratelimit-policy", `"visitor";q=${limit};w=60`);
    response.headers.set("ratelimit", `"visitor";r=${remaining};t=${Math.ceil((reset - Date.now()) / 1000)}`);
    if (response.ok) context.waitUntil(countOnce(ip, url.pathname));
    return response;
  },
};
