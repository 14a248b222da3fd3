import { LIMITS } from "../inputs.ts";
import { authorised, perMinute } from "./upstash.ts";

const limiters = new Map(Object.entries(LIMITS).map(([name, limit]) => [name, perMinute(limit)]));

export default {
  async fetch(request: Request): Promise<Response> {
    if (!authorised(request)) return new Response(null, { status: 401 });
    const limiter = limiters.get(request.url.slice(request.url.lastIndexOf("/") + 1));
    if (!limiter) return new Response(null, { status: 404 });
    const { key } = await request.json();
    const { success, limit, remaining, reset } = await limiter.limit(key);
    const body = { allowed: success, limit, remaining, reset_ms: reset - Date.now() };
    return Response.json(body, { status: success ? 200 : 429, headers: { "cache-control": "no-store" } });
  },
};
