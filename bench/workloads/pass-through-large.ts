import { pagesOf } from "../inputs.ts";
import type { Load } from "../workload.ts";
import passThrough from "./pass-through.ts";

export default {
  ...passThrough,
  title: "Unmatched request, 100 KB up and 1 MB down",
  origin: pagesOf(1 << 20),
  connections: 8,
  requests: () => [{ method: "POST", path: "/upload", body: "x".repeat(100_000) }],
} satisfies Load;
