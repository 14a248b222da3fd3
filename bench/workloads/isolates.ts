import { limitConfig, skewed } from "../inputs.ts";
import type { Figures, Measurement } from "../workload.ts";
import { wrk } from "../wrk.ts";

const ISOLATES = 8;
const KEYS: Record<string, (n: number) => string> = {
  "one hot key": () => "customer",
  "skewed keys": (n) => `customer-${skewed(`check ${n}`, 50_000)}`,
  "every key new": () => "customer-{n}",
};

export default {
  title: "Limit API, 64 connections over 8 isolates",
  async measure({ start, quick }) {
    const figures: Figures = {};
    const seconds = quick ? 1 : 5;
    for (const [name, key] of Object.entries(KEYS)) {
      const weir = await start({ config: limitConfig("hot"), isolates: ISOLATES });
      const load = (isolate: number) => {
        const check = (n: number) => ({ method: "POST", path: "/_weir/v1/limits/hot", body: { key: key(n) } });
        const requests = Array.from({ length: 5000 }, (_, n) => check(n * ISOLATES + isolate));
        return wrk(weir.url(isolate), requests, 64 / ISOLATES, seconds);
      };
      const loadAll = () => Promise.all(Array.from({ length: ISOLATES }, (_, isolate) => load(isolate)));
      await loadAll();
      const before = await weir.redis.usage();
      const requests = (await loadAll()).reduce((sum, result) => sum + result.requests - result.errors, 0);
      figures[`${name}: requests/s`] = requests / seconds;
      figures[`${name}: commands each`] = (await weir.redis.usage(before)).commands / requests;
      await weir.stop();
    }
    return figures;
  },
} satisfies Measurement;
