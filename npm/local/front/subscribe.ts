import type { ServerResponse } from "node:http";
import type { RedisServer } from "../redis.ts";
import type { Link } from "./link.ts";

/** Streams a channel's messages as server-sent events, until the client or Redis goes away. */
export async function streamChannel(
  server: RedisServer,
  link: Link,
  channel: string,
  response: ServerResponse,
): Promise<void> {
  const redis = await server.connect();
  if (response.destroyed) return redis.close();
  response.once("close", () => redis.close());

  // Events cross the link side by side, and are written in order.
  let written: Promise<unknown> = Promise.resolve();
  const send = (data: string) => {
    const event = `${data.replace(/^/gm, "data: ")}\n\n`;
    written = Promise.all([written, link.carry(Buffer.byteLength(event))]).then(() => response.write(event));
  };

  const subscribed = redis.subscribe(
    channel,
    // A message can come in the same packet as the confirmation, which must be sent first.
    (message) => void subscribed.then(() => send(`message,${channel},${message}`)),
    () => response.destroy(),
  );
  await subscribed;
  response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-cache" });
  send(`subscribe,${channel},1`);
}
