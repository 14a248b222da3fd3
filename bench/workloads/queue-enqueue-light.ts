import type { Load } from "../workload.ts";

export default {
  title: "Enqueue one job, Redis only",
  config: "[queues.q]\nmax_bytes = 2000000000\ndurable = false",
  baseline: "queue",
  requests: () => [{ method: "POST", path: "/_weir/v1/queues/q/jobs", body: { payload: { user: "u{n}" } } }],
} satisfies Load;
