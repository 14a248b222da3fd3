import { once } from "node:events";
import type { Workerd } from "./workerd.ts";

export interface Inspector {
  /** Calls a method of the DevTools protocol. */
  call(method: string, params?: object): Promise<Record<string, unknown>>;
  close(): void;
}

/** Attaches to one isolate of a workerd that was started with `inspector`. */
export async function inspect(workerd: Workerd, name: string): Promise<Inspector> {
  const socket = new WebSocket(new URL(`/core:user:${name}`, await workerd.miniflare.getInspectorURL()));
  const waiting = new Map<number, PromiseWithResolvers<Record<string, unknown>>>();
  let lastId = 0;
  socket.onmessage = ({ data }) => {
    const { id, result, error } = JSON.parse(data);
    if (error) waiting.get(id)?.reject(new Error(error.message));
    else waiting.get(id)?.resolve(result);
    waiting.delete(id);
  };
  socket.onclose = () => {
    for (const { reject } of waiting.values()) reject(new Error("the inspector hung up"));
  };
  await once(socket, "open", { signal: AbortSignal.timeout(10_000) });
  return {
    call(method, params) {
      const reply = Promise.withResolvers<Record<string, unknown>>();
      waiting.set(++lastId, reply);
      socket.send(JSON.stringify({ id: lastId, method, params }));
      return reply.promise;
    },
    close: () => socket.close(),
  };
}
