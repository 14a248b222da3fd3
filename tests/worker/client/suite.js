import * as calls from "./calls.js";
import * as patterns from "./patterns.js";

export const { config } = calls;
export const cases = { ...calls.cases, ...patterns.cases };

/** A Worker's handlers, which run the case named in a request's body on the client that `clientOf` gives. */
export function runner(clientOf) {
  return {
    async fetch(request, env) {
      if (request.url.endsWith("/report")) return new Response("the report");
      return cases[await request.text()](clientOf(env)).then(
        () => new Response("passed"),
        (error) => new Response(error.stack),
      );
    },
  };
}
