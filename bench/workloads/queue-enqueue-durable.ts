import type { Load } from "../workload.ts";

export default {
  title: "Enqueue one job, recorded in D1 first",
  config: "[queues.q]\nmax_bytes = 2000000000",
  baseline: "queue",
  requests: () => [{ method: "POST", path: "/_weir/v1/queues/q/jobs", body: { payload: { user: "u{n}" } } }],
} satisfies Load;
