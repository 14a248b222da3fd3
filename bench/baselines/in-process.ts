// One application for both contenders. It has env.WEIR only when Weir wraps it, and otherwise uses Upstash's SDK.
import { Hono } from "hono";
import type { Client } from "../../npm/client/types.ts";
import { LIMITS } from "../inputs.ts";
import { perMinute } from "./upstash.ts";

const upstash = perMinute(LIMITS.usual);

export default new Hono<{ Bindings: { WEIR?: Client } }>().get("/hello/:key", async (c) => {
  const key = c.req.param("key");
  const allowed = c.env.WEIR ? (await c.env.WEIR.limit("usual", { key })).allowed : (await upstash.limit(key)).success;
  return allowed ? c.text("Hello") : c.text("Slow down", 429);
});
