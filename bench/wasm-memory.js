// Wraps Weir so that /wasm-memory gives the bytes of its Wasm memory, which never shrinks.
import { initSync } from "../build/weir.js";

export default (handlers) => ({
  ...handlers,
  fetch: (request, env, ctx) =>
    request.url.endsWith("/wasm-memory")
      ? Response.json(initSync().memory.buffer.byteLength)
      : handlers.fetch(request, env, ctx),
});
