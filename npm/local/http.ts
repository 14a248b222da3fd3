import { once } from "node:events";
import { createServer, type IncomingMessage, type RequestListener, type Server } from "node:http";
import type { AddressInfo } from "node:net";

export interface Listening {
  url: string;
  server: Server;
  stop(): Promise<void>;
}

/** Serves on loopback, on a free port unless given one. */
export async function listen(handler: RequestListener, port = 0): Promise<Listening> {
  // Closing an idle connection just as the Worker reuses it would be a fault that nobody asked for.
  const server = createServer({ keepAliveTimeout: 0, maxHeaderSize: 128 * 1024 }, handler);
  await once(server.listen({ host: "127.0.0.1", port, backlog: 4096 }), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    server,
    async stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}

/** Unlike node:stream/consumers, this makes no Blob, which would cost more than the rest of a Redis trip. */
export function readBody(request: IncomingMessage): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", () => resolve(Buffer.concat(chunks)));
    request.on("error", reject);
  });
}
