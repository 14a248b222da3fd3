import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { exitWith, Failure, wholeNumber } from "../npm/lib/failure.ts";
import { packaged } from "../npm/lib/paths.ts";
import { startWeir, type Weir } from "../tests/worker/support/weir.ts";
import { Cores } from "./cores.ts";
import { plot } from "./plot.ts";
import { combine, figure, type LoadResult, type MeasurementResult, tables } from "./report.ts";
import { type Contender, runLoad, type Sample } from "./run.ts";
import type { Figures, Load, Measurement, Study, Table } from "./workload.ts";

const USAGE = `scripts/bench [WORKLOAD...]   a name, or the start of several; by default all
  --list          name the workloads
  --seconds N     length of each run (5)
  --rounds N      runs of each contender, in turn; the median is reported (3)
  --quick         one round of one second, and small sizes
  --log FILE      take paths and clients from an access log, for scattered and gateway
  --seed N        which made-up log scattered uses without --log (1)
  --rows A,B      run only these rows of scattered
  --no-baseline   run Weir alone
  --profile       save CPU profiles, which slows the runs
  --out FOLDER    where the results, the plot and the profiles go (target/bench)`;

function parseOptions() {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    allowNegative: true,
    options: {
      help: { type: "boolean" },
      list: { type: "boolean" },
      seconds: { type: "string" },
      rounds: { type: "string" },
      quick: { type: "boolean", default: false },
      log: { type: "string" },
      seed: { type: "string", default: "1" },
      rows: { type: "string" },
      baseline: { type: "boolean", default: true },
      profile: { type: "boolean" },
      out: { type: "string", default: packaged("target/bench") },
    },
  });
  const seconds = wholeNumber("seconds", values.seconds ?? (values.quick ? "1" : "5"), 1, 600);
  const rounds = wholeNumber("rounds", values.rounds ?? (values.quick ? "1" : "3"), 1, 50);
  const seed = wholeNumber("seed", values.seed, 0, 1e9);
  return { ...values, seconds, rounds, seed, rows: values.rows?.split(","), wanted: positionals };
}

type Options = ReturnType<typeof parseOptions>;

function chooseWorkloads(wanted: string[]): string[] {
  const files = readdirSync(join(import.meta.dirname, "workloads"));
  const all = [...new Set(["scattered", ...files.map((file) => basename(file, ".ts"))])];
  const chosen = wanted.flatMap((word) => {
    const names = all.includes(word) ? [word] : all.filter((name) => name.startsWith(word));
    if (names.length === 0) throw new Failure(`no workload is named "${word}": there are ${all.join(", ")}`);
    return names;
  });
  return wanted.length > 0 ? chosen : all;
}

async function compare(name: string, load: Load, cores: Cores, options: Options): Promise<LoadResult> {
  const requests = await load.requests({ log: options.log });
  const contenders: Contender[] = load.baseline && options.baseline ? ["weir", "baseline"] : ["weir"];
  const samples: Record<Contender, Sample[]> = { weir: [], baseline: [] };
  for (let round = 1; round <= options.rounds; round++) {
    for (const contender of contenders) {
      const profile = options.profile ? join(options.out, `${name}.${contender}.cpuprofile`) : undefined;
      const sample = await runLoad(contender, load, requests, { cores, seconds: options.seconds, profile });
      samples[contender].push(sample);
      // Well under 100%, something else set the pace: a delay, or the core with Redis and wrk.
      const busy = Math.round((sample.perSecond * sample.cpuMicroseconds) / 10_000);
      console.error(`  round ${round}, ${contender}: ${figure(sample.perSecond)} requests/s, workerd ${busy}% busy`);
    }
  }
  const baseline = samples.baseline.length > 0 ? combine(samples.baseline) : undefined;
  return { name, title: load.title, weir: combine(samples.weir), baseline };
}

async function measure(measurement: Measurement, cores: Cores, quick: boolean): Promise<Figures> {
  const started: Weir[] = [];
  try {
    return await measurement.measure({
      quick,
      async start(options) {
        const weir = await startWeir(options);
        started.push(weir);
        cores.adoptWorkerd();
        return weir;
      },
    });
  } finally {
    await Promise.allSettled(started.map((weir) => weir.stop()));
  }
}

async function main(): Promise<void> {
  const options = parseOptions();
  if (options.help) return console.log(USAGE);
  const workloads = new Map<string, Load | Measurement | Study>();
  for (const name of chooseWorkloads(options.wanted)) {
    workloads.set(name, (await import(`./workloads/${name}.ts`)).default);
  }
  if (options.list) return console.log([...workloads].map(([name, { title }]) => name.padEnd(24) + title).join("\n"));

  mkdirSync(options.out, { recursive: true });
  // Studies go first, because from then on this process and all that it starts are pinned to cores.
  const studies: Table[] = [];
  for (const [name, workload] of workloads) {
    if (!("study" in workload)) continue;
    console.error(`${name}: ${workload.title}`);
    studies.push(...(await workload.study(options)));
  }
  const cores = new Cores();
  const loads: LoadResult[] = [];
  const measurements: MeasurementResult[] = [];
  for (const [name, workload] of workloads) {
    if ("study" in workload) continue;
    const { title } = workload;
    console.error(`${name}: ${title}`);
    if ("measure" in workload)
      measurements.push({ name, title, figures: await measure(workload, cores, options.quick) });
    else loads.push(await compare(name, workload, cores, options));
  }

  const { seconds, rounds, quick, log, out } = options;
  const machine = `${cpus()[0]?.model}, ${cpus().length} cores, ${Math.round(totalmem() / 2 ** 30)} GiB`;
  const method = { machine, seconds, rounds, quick, log: log && basename(log) };
  const report = tables(studies, loads, measurements);
  writeFileSync(join(out, "results.json"), `${JSON.stringify({ ...method, studies, loads, measurements }, null, 2)}\n`);
  writeFileSync(join(out, "results.md"), report);
  if (loads.length > 0) writeFileSync(join(out, "plot.svg"), plot(loads));
  console.log(`\n${report}\nOn ${machine}. Saved in ${out}`);
  if (loads.some(({ weir, baseline }) => weir.errors || baseline?.errors)) {
    throw new Failure("some requests failed, so their figures do not count");
  }
}

await main().catch(exitWith);
