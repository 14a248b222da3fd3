import { authorised, redis } from "./upstash.ts";

// The usual buffered counter: a number per key, and a set of the keys to flush.
export default {
  async fetch(request: Request): Promise<Response> {
    if (!authorised(request)) return new Response(null, { status: 401 });
    const { key, by = 1 } = await request.json();
    await Promise.all([redis.incrby(`views:${key}`, by), redis.sadd("views:pending", key)]);
    return Response.json({ counted: 1 }, { headers: { "cache-control": "no-store" } });
  },
};
