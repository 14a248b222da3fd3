import { Lock } from "@upstash/lock";
import { authorised, redis } from "./upstash.ts";

export default {
  async fetch(request: Request): Promise<Response> {
    if (!authorised(request)) return new Response(null, { status: 401 });
    const { key, ttl_ms: lease, owner = crypto.randomUUID() } = await request.json();
    // The package is typed against an older SDK, with the same calls.
    const lock = new Lock({ id: key, redis: redis as never, lease, retry: { attempts: 1, delay: 0 } });
    const headers = { "cache-control": "no-store" };
    const status = (await lock.acquire({ uuid: owner })) ? 200 : 409;
    return Response.json({ owner, expires_at: new Date(Date.now() + lease) }, { status, headers });
  },
};
