import { createWriteStream, renameSync, rmSync } from "node:fs";
import { pipeline } from "node:stream/promises";
import { parseArgs } from "node:util";
import { AdminApi } from "../lib/admin.ts";
import { Failure } from "../lib/failure.ts";
import { count, Progress } from "../lib/progress.ts";
import { type Format, type Total, writeTotals } from "./export/write.ts";

const PAGE = 1000;

interface Page {
  keys: Total[];
  next: string | null;
}

async function* fetchTotals(api: AdminApi, counter: string, since: string | undefined): AsyncGenerator<Total[]> {
  const query = new URLSearchParams({ limit: String(PAGE), ...(since && { changed_since: since }) });
  for (;;) {
    const { keys, next } = await api.call<Page>("GET", `/counters/${encodeURIComponent(counter)}/keys?${query}`);
    yield keys;
    if (next === null) return;
    query.set("after", next);
  }
}

function chooseFormat(named: string | undefined, file = ""): Format {
  const format = named?.toLowerCase() ?? (/\.(jsonl?|ndjson)$/i.test(file) ? "jsonl" : "csv");
  if (format === "csv" || format === "jsonl") return format;
  throw new Failure(`--format must be csv or jsonl, not "${named}"`);
}

/** A failed export leaves no half of a file, and does not spoil an earlier one. */
async function save(text: AsyncIterable<string>, file: string): Promise<void> {
  const partial = `${file}.${process.pid}.partial`;
  try {
    await pipeline(text, createWriteStream(partial));
    renameSync(partial, file);
  } finally {
    rmSync(partial, { force: true });
  }
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      out: { type: "string" },
      format: { type: "string" },
      "changed-since": { type: "string" },
      "secrets-file": { type: "string" },
    },
  });
  const [address, counter, ...others] = positionals;
  if (!address || !counter || others.length > 0) {
    throw new Failure("name a URL and a counter: weir export https://example.com views --out views.csv");
  }
  const format = chooseFormat(values.format, values.out);
  const api = new AdminApi(address, values["secrets-file"]);

  const progress = new Progress();
  let exported = 0;
  async function* withProgress(pages: AsyncIterable<Total[]>): AsyncGenerator<Total[]> {
    for await (const page of pages) {
      exported += page.length;
      // It would garble the totals if both went to one terminal.
      if (values.out || !process.stdout.isTTY) progress.show(`Exported ${count(exported)} keys so far`);
      yield page;
    }
  }
  const text = writeTotals(withProgress(fetchTotals(api, counter, values["changed-since"])), format);
  await (values.out ? save(text, values.out) : pipeline(text, process.stdout));
  progress.end(`Exported ${count(exported)} keys of "${counter}"`);
}
