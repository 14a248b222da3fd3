import { parseArgs } from "node:util";
import { AdminApi } from "../lib/admin.ts";
import { Failure } from "../lib/failure.ts";
import { count, Progress } from "../lib/progress.ts";
import { checkTotals } from "./export/check.ts";
import { moveTotal, pageKey } from "./export/merge.ts";
import { type Row, readTotals } from "./export/read.ts";

const MOST_IN_CALL = 1000;
/** A call's body may have 2 MB, and JSON can spend six bytes on a character. */
const MOST_CHARACTERS_IN_CALL = 250_000;

async function* inBatches(rows: AsyncIterable<Row>): AsyncGenerator<Row[]> {
  let [batch, characters] = [[] as Row[], 0];
  for await (const row of rows) {
    characters += row.key.length;
    if (batch.push(row) < MOST_IN_CALL && characters < MOST_CHARACTERS_IN_CALL) continue;
    yield batch;
    [batch, characters] = [[], 0];
  }
  if (batch.length > 0) yield batch;
}

function parseOptions(args: string[]) {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      "dry-run": { type: "boolean" },
      "merge-pages": { type: "boolean" },
      "lower-case": { type: "boolean" },
      "secrets-file": { type: "string" },
    },
  });
  const [address, counter, file, ...others] = positionals;
  if (!address || !counter || !file || others.length > 0) {
    throw new Failure("name a URL, a counter and a file: weir import https://example.com views views.csv");
  }
  if (values["lower-case"] && !values["merge-pages"]) throw new Failure("--lower-case goes with --merge-pages");
  const api = new AdminApi(address, values["secrets-file"]);
  return { ...values, api, file, counterPath: `/counters/${encodeURIComponent(counter)}` };
}

type Options = ReturnType<typeof parseOptions>;

/** Yields how many keys each step changed. */
async function* setTotals({ api, counterPath, file, "dry-run": dryRun }: Options): AsyncGenerator<number> {
  for await (const batch of inBatches(readTotals(file))) {
    const totals = batch.map((row) => ({ key: row.key, value: row.total, private: row.private }));
    if (dryRun) console.log(totals.map(({ key, value }) => `set ${JSON.stringify(key)} to ${value}`).join("\n"));
    else await api.call("PUT", counterPath, totals);
    yield batch.length;
  }
}

async function* mergePages({ api, counterPath, file, ...options }: Options): AsyncGenerator<number> {
  for await (const { key, private: isPrivate } of readTotals(file)) {
    const page = pageKey(key, options["lower-case"]);
    // A merge adds to the new key, which would make a private page public.
    if (page === key || isPrivate) continue;
    if (options["dry-run"]) console.log(`merge ${JSON.stringify(key)} into ${JSON.stringify(page)}`);
    else await moveTotal(api, counterPath, key, page);
    yield 1;
  }
}

export async function run(args: string[]): Promise<void> {
  const options = parseOptions(args);
  const progress = new Progress();
  const keys = await checkTotals(options.file, (checked) => progress.show(`Checked ${count(checked)} keys`));

  const [steps, verb] = options["merge-pages"] ? [mergePages(options), "Merged"] : [setTotals(options), "Imported"];
  let done = 0;
  const line = () => `${verb} ${count(done)} of ${count(keys)} keys`;
  try {
    for await (const changed of steps) {
      done += changed;
      if (!options["dry-run"]) progress.show(line());
    }
  } catch (error) {
    if (done > 0) progress.end(`${line()}, and then failed. It is safe to run the same command again.`);
    throw error;
  }
  progress.end(options["dry-run"] ? `${count(done)} of ${count(keys)} keys would be ${verb.toLowerCase()}` : line());
}
