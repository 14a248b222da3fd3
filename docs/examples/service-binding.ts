// A Worker that asks Weir, which runs in another Worker, before it answers. Its wrangler.toml has:
//
//   [[services]]
//   binding = "WEIR"
//   service = "weir"
//   entrypoint = "WeirEntrypoint"
import { connect } from "weir/client";

export default {
  async fetch(request: Request, env: { WEIR: object }): Promise<Response> {
    const key = request.headers.get("cf-connecting-ip") ?? "unknown";
    const { allowed, remaining, headers } = await connect({ service: env.WEIR }).limit("api", { key });
    if (!allowed) return new Response("Slow down.", { status: 429, headers });
    return new Response(`Hello. You have ${remaining} requests left.`, { headers });
  },
};
