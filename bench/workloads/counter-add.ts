import type { Load } from "../workload.ts";

export default {
  title: "Counter add, every key new",
  config: "[counters.views]",
  baseline: "counter",
  requests: () => [{ method: "POST", path: "/_weir/v1/counters/views", body: { key: "post-{n}" } }],
} satisfies Load;
