import { readAccessLog } from "../../npm/lib/access-log.ts";
import { BROWSER, gatewayConfig, pagesOf, skewed } from "../inputs.ts";
import type { Load } from "../workload.ts";

function syntheticVisits(): { ip: string; target: string }[] {
  return Array.from({ length: 5000 }, (_, line) => {
    const client = skewed(`client ${line}`, 1500);
    return { ip: `198.18.${client >> 8}.${client & 255}`, target: `/posts/${skewed(`page ${line}`, 1500)}` };
  });
}

export default {
  title: "Gateway with limit, cache and deduped count, 4 KB pages",
  config: gatewayConfig({}),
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
