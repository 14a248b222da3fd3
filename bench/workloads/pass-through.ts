import { limitConfig, pagesOf } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default {
  title: "Unmatched request, beside a bare JavaScript proxy",
  config: `${limitConfig("usual")}[[routes]]\npath = "/login"\nlimits = [{ name = "usual", by = "ip" }]`,
  baseline: "proxy",
  origin: pagesOf(4096),
  requests: () => [{ path: "/assets/site.css" }],
} satisfies Load;
