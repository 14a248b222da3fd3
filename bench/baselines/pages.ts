import { type Context, pageKey, redis, servePage } from "./upstash.ts";

export default {
  async fetch(request: Request, _env: unknown, context: Context): Promise<Response> {
    const url = new URL(request.url);
    return servePage(url, await redis.get<string>(pageKey(url)), context);
  },
};
