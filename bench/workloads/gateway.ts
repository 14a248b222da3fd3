import { readAccessLog } from "../../npm/lib/access-log.ts";
import { limitConfig, pagesOf, skewed } from "../inputs.ts";
import type { Load } from "../workload.ts";

const BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";

function syntheticVisits(): { ip: string; target: string }[] {
  return Array.from({ length: 5000 }, (_, line) => {
    const client = skewed(`client ${line}`, 1500);
    return { ip: `198.18.${client >> 8}.${client & 255}`, target: `/posts/${skewed(`page ${line}`, 1500)}` };
  });
}

export default {
  title: "Gateway with limit, cache and deduped count, 4 KB pages",
  config: `${limitConfig("visitor")}
[caches.pages]
ttl = "10m"

[counters.views]
dedupe = "1h"

[[routes]]
path = "/{*rest}"
limits = [{ name = "visitor", by = "ip" }]
cache = "pages"
count = { counter = "views" }`,
  baseline: "gateway",
  origin: pagesOf(4096),
  async requests({ log }) {
    const visits = log ? (await readAccessLog([log])).visits : syntheticVisits();
    return visits.map(({ ip, target }) => ({
      path: target,
      headers: { "cf-connecting-ip": ip, "user-agent": BROWSER },
    }));
  },
} satisfies Load;
