import { parseArgs } from "node:util";
import { exitWith, Failure, wholeNumber } from "../../npm/lib/failure.ts";
import { soak } from "./soak.ts";

const USAGE = `scripts/soak
  --seconds N   how long the traffic lasts (60)
  --seed N      picks the calls and the faults (1)
  --clients N   requests under way at once (64)`;

async function main(): Promise<void> {
  const { values } = parseArgs({
    options: {
      help: { type: "boolean" },
      seconds: { type: "string", default: "60" },
      seed: { type: "string", default: "1" },
      clients: { type: "string", default: "64" },
    },
  });
  if (values.help) return console.log(USAGE);
  const report = await soak({
    seconds: wholeNumber("seconds", values.seconds, 5, 3600),
    seed: wholeNumber("seed", values.seed, 0, 2 ** 32),
    clients: wholeNumber("clients", values.clients, 1, 512),
    onFault: (line) => console.error(line),
  });
  console.log(JSON.stringify(report, null, 2));
  if (report.broken.length > 0) throw new Failure("a promise was broken");
}

await main().catch(exitWith);
