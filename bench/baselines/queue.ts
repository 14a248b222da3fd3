// Weir's three calls on @upstash/queue, which moves one message at a time. A batch's calls share trips.
import { Queue } from "@upstash/queue";
import { authorised, redis } from "./upstash.ts";

// The package is typed against an older SDK, with the same calls.
const open = () => new Queue({ redis: redis as never, autoVerify: false });
const sender = open();

/** An instance receives one message at a time. This spares each new one a command. */
function receiver(): Queue {
  return Object.assign(open(), { hasConsumerGroupInitialized: true });
}

async function answer(action: string | undefined, body: unknown): Promise<unknown> {
  if (action === "claim") {
    const { max = 1 } = body as { max?: number };
    const messages = await Promise.all(Array.from({ length: max }, () => receiver().receiveMessage()));
    return {
      jobs: messages.flatMap((message) => (message ? { receipt: message.streamId, payload: message.body } : [])),
    };
  }
  const items = [body].flat() as { payload: object; receipt: string }[];
  if (action === "jobs") return { ids: await Promise.all(items.map(({ payload }) => sender.sendMessage(payload))) };
  return { outcomes: await Promise.all(items.map(({ receipt }) => sender.verifyMessage(receipt))) };
}

export default {
  async fetch(request: Request): Promise<Response> {
    if (!authorised(request)) return new Response(null, { status: 401 });
    const reply = await answer(request.url.split("/").pop(), await request.json());
    return Response.json(reply, { headers: { "cache-control": "no-store" } });
  },
};
