// Reads totals from CSV or JSON Lines, as a stream.
import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { CsvError, parse } from "csv-parse";
import { Failure } from "../../lib/failure.ts";
import { splitLines } from "../../lib/lines.ts";
import { keyIn, privateIn, totalIn } from "./cells.ts";
import type { Total } from "./write.ts";

export interface Row extends Total {
  line: number;
}

const MOST_KEY_BYTES = 512;
const MOST_ROW_BYTES = 2 ** 20;
/** A title, or Excel's "sep=;", may stand above the header. */
const MOST_LINES_ABOVE_HEADER = 20;
const SEPARATORS = [",", ";", "\t", "|"];
/** The API's PUT calls a total `value`. */
const TOTAL_NAMES = ["total", "value"];

async function* readText(path: string): AsyncGenerator<string> {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  try {
    for await (const chunk of createReadStream(path)) yield decoder.decode(chunk, { stream: true });
    yield decoder.decode();
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    throw new Failure(`${path} is not UTF-8 text: in a spreadsheet, save it as "CSV UTF-8"`);
  }
}

async function* readLines(path: string): AsyncGenerator<{ line: number; text: string }> {
  let line = 0;
  for await (const text of splitLines(readText(path), path)) {
    line += 1;
    if (text.trim() !== "") yield { line, text: text.trim() };
  }
}

/** Checks a row, and adds its place to what is wrong with it. */
function rowAt(path: string, line: number, read: () => Total): Row {
  try {
    const row = read();
    const { key } = row;
    if (key === "") throw new Failure("the key is empty");
    if (!key.isWellFormed()) throw new Failure("the key is not Unicode text");
    if (Buffer.byteLength(key) > MOST_KEY_BYTES) throw new Failure(`the key is over ${MOST_KEY_BYTES} bytes`);
    return { ...row, line };
  } catch (error) {
    if (error instanceof SyntaxError) throw new Failure(`${path}:${line}: not a JSON object: put one on each line`);
    throw error instanceof Failure ? new Failure(`${path}:${line}: ${error.message}`) : error;
  }
}

function parseJsonLine(text: string): Total {
  // A number's own digits are kept, so that one too large for a double is refused and not rounded.
  const digits = (_: string, value: unknown, context?: { source?: string }) =>
    typeof value === "number" ? context?.source : value;
  const entries = Object.entries(JSON.parse(text, digits) ?? {});
  const valuesOf = (names: string[]) =>
    entries.filter(([name]) => names.includes(name.trim().toLowerCase())).map(([, value]) => value);
  const field = (names: string[]) => {
    const [value, ...others] = valuesOf(names);
    if (others.length === 0 && typeof value === "string") return value;
    throw new Failure(`the line needs one "${names[0]}", as in {"key": "/about", "total": 12}`);
  };
  return { key: field(["key"]), total: totalIn(field(TOTAL_NAMES)), ...privateIn(valuesOf(["private"]).join()) };
}

interface Header {
  line: number;
  delimiter: string;
}

const columnName = (cell: string): string => cell.replace(/^[\s"']+|[\s"']+$/g, "").toLowerCase();

/** The separator is the one that splits the line into the columns that are needed. */
function headerIn(text: string, line: number): Header | undefined {
  const candidates = SEPARATORS.map((delimiter) => {
    const names = text.split(delimiter).map(columnName);
    return { line, delimiter, names };
  });
  return candidates.find(({ names }) => names.includes("key") && names.some((name) => TOTAL_NAMES.includes(name)));
}

async function* readCsv(path: string, { line: from_line, delimiter }: Header): AsyncGenerator<Row> {
  const parser = parse({
    delimiter,
    from_line,
    record_delimiter: ["\r\n", "\n", "\r"],
    trim: true,
    relax_quotes: true,
    relax_column_count: true,
    max_record_size: MOST_ROW_BYTES,
    info: true,
  });
  let columns: { key: number; total: number; names: string[] } | undefined;
  // An error reaches whoever reads the parser.
  for await (const { record, info } of pipeline(readText(path), parser, () => {})) {
    const cells: string[] = record;
    if (cells.every((cell) => cell === "")) continue;
    if (!columns) {
      const names = cells.map(columnName);
      const [keys, totals] = [["key"], TOTAL_NAMES].map((wanted) => names.filter((name) => wanted.includes(name)));
      if (keys?.length !== 1 || totals?.length !== 1) {
        throw new Failure(`${path}:${info.lines}: the header must have one key column and one total column`);
      }
      columns = { key: names.indexOf("key"), total: names.findIndex((name) => TOTAL_NAMES.includes(name)), names };
      continue;
    }
    const { key, total, names } = columns;
    yield rowAt(path, info.lines, () => {
      if (cells.some((cell, index) => cell !== "" && index > names.findLastIndex(Boolean))) {
        throw new Failure(`the row has more cells than the header: put quotes around a cell with "${delimiter}" in it`);
      }
      const privateCells = cells.filter((_, index) => names[index] === "private");
      return { key: keyIn(cells[key] ?? ""), total: totalIn(cells[total] ?? ""), ...privateIn(privateCells.join()) };
    });
  }
}

/** The file's first lines tell its format. */
async function findHeader(path: string): Promise<Header | "jsonl"> {
  let seen = 0;
  for await (const { line, text } of readLines(path)) {
    if (seen === 0 && /^[[{]/.test(text)) return "jsonl";
    const header = headerIn(text, line);
    if (header) return header;
    if (++seen > MOST_LINES_ABOVE_HEADER) break;
  }
  // The JSON Lines export of an empty counter is an empty file.
  if (seen === 0) return "jsonl";
  throw new Failure(`${path} has no header: start a CSV file with the line "key,total"`);
}

export async function* readTotals(path: string): AsyncGenerator<Row> {
  const header = await findHeader(path);
  if (header === "jsonl") {
    for await (const { line, text } of readLines(path)) yield rowAt(path, line, () => parseJsonLine(text));
    return;
  }
  try {
    yield* readCsv(path, header);
  } catch (error) {
    throw error instanceof CsvError ? new Failure(`${path}: ${error.message}`) : error;
  }
}
