import type { Load } from "../workload.ts";

const paths = Array.from({ length: 100 }, (_, index) => `/_weir/v1/caches/values?key=query-${index}`);
const writes = paths.map((path) => ({ method: "PUT", path, body: "x".repeat(1024) }));
const reads = paths.map((path) => ({ path }));

export default {
  title: "Cached values of 1 KB, 19 reads to a write",
  config: '[caches.values]\nttl = "10m"',
  baseline: "values",
  requests: () => [...writes, ...Array.from({ length: 19 }, () => reads).flat()],
} satisfies Load;
