import { parseArgs } from "node:util";
import { exitWith, Failure, wholeNumber } from "../../npm/lib/failure.ts";
import { soak } from "./soak.ts";

const USAGE = `scripts/soak
  --seconds N            how long the traffic lasts (60)
  --requests N           ends it sooner, once this many have been answered
  --seed N               picks the calls and the faults (1)
  --clients N            requests under way at once (64)
  --large-bodies         adds pages, values and jobs of up to 1 MB
  --redis-mb N           Redis is full at this size
  --link-kb N            the link to Redis carries this many KB a second
  --isolate-requests N   each isolate starts afresh after this many requests`;

async function main(): Promise<void> {
  const { values } = parseArgs({
    options: {
      help: { type: "boolean" },
      seconds: { type: "string", default: "60" },
      seed: { type: "string", default: "1" },
      clients: { type: "string", default: "64" },
      requests: { type: "string" },
      "large-bodies": { type: "boolean" },
      "redis-mb": { type: "string" },
      "link-kb": { type: "string" },
      "isolate-requests": { type: "string" },
    },
  });
  if (values.help) return console.log(USAGE);
  const optional = (name: "requests" | "redis-mb" | "link-kb" | "isolate-requests", unit = 1) => {
    const text = values[name];
    return text === undefined ? undefined : wholeNumber(name, text, 1, 100_000_000) * unit;
  };
  const report = await soak({
    seconds: wholeNumber("seconds", values.seconds, 5, 7200),
    seed: wholeNumber("seed", values.seed, 0, 2 ** 32),
    clients: wholeNumber("clients", values.clients, 1, 512),
    requests: optional("requests"),
    largeBodies: values["large-bodies"],
    redisBytes: optional("redis-mb", 1_000_000),
    linkBytesPerSecond: optional("link-kb", 1000),
    requestsPerIsolate: optional("isolate-requests"),
    onEvent: (line) => console.error(line),
  });
  console.log(JSON.stringify(report, null, 2));
  if (report.broken.length > 0) throw new Failure("a promise was broken");
}

await main().catch(exitWith);
