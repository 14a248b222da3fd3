import { limitConfig } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default {
  title: "A check inside a Hono app, every key new",
  config: limitConfig("usual"),
  baseline: "in-process",
  app: true,
  requests: () => [{ path: "/hello/customer-{n}" }],
} satisfies Load;
