import { authorised, redis } from "./upstash.ts";

// Plain GET and MGET, with no tags, leases or purges to check.
export default {
  async fetch(request: Request): Promise<Response> {
    if (!authorised(request)) return new Response(null, { status: 401 });
    const headers = { "cache-control": "no-store" };
    if (request.method === "PUT") {
      await redis.set(`value:${new URL(request.url).searchParams.get("key")}`, await request.text(), { ex: 600 });
      return Response.json({ stored: true }, { headers });
    }
    if (request.method === "GET") {
      const value = await redis.get<string>(`value:${new URL(request.url).searchParams.get("key")}`);
      return new Response(value, { status: value === null ? 404 : 200, headers });
    }
    const { keys }: { keys: string[] } = await request.json();
    const values = await redis.mget<(string | null)[]>(keys.map((key) => `value:${key}`));
    return Response.json({ entries: keys.map((key, index) => ({ key, value: values[index] })) }, { headers });
  },
};
