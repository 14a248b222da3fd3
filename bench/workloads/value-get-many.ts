import type { Load } from "../workload.ts";

const keys = Array.from({ length: 100 }, (_, index) => `query-${index}`);
const writes = keys.map((key) => ({
  method: "PUT",
  path: `/_weir/v1/caches/values?key=${key}`,
  body: "x".repeat(200),
}));
const read = { method: "POST", path: "/_weir/v1/caches/values/get", body: { keys } };

export default {
  title: "Cached values of 200 bytes, 100 in a read",
  config: '[caches.values]\nttl = "10m"',
  baseline: "values",
  connections: 8,
  requests: () => [...writes, ...Array.from({ length: 10_000 }, () => read)],
} satisfies Load;
