import type { Load } from "../workload.ts";

export default {
  title: "Lock API, every key new",
  config: "",
  baseline: "locks",
  requests: () => [{ method: "POST", path: "/_weir/v1/locks", body: { key: "order-{n}", ttl_ms: 10_000 } }],
} satisfies Load;
