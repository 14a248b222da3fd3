// Wraps Weir in a clock that stands still. A request with `test-now` sets it.
let now;

export default (handlers) => ({
  ...handlers,
  fetch(request, env, ctx) {
    if (!request.headers.has("test-now")) return handlers.fetch(request, env, ctx);
    now = Number(request.headers.get("test-now"));
    Date.now = () => now;
    return new Response();
  },
});
