// Wraps Weir so that all its isolates seem to serve one host, although each has a port of its own.
export default (handlers) => ({
  ...handlers,
  fetch: (request, env, ctx) =>
    handlers.fetch(new Request(request.url.replace(/(?<=\/\/)[^/]+/, env.TEST_HOST), request), env, ctx),
});
