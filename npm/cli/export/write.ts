import { stringify } from "csv-stringify/sync";
import { keyCell, totalCell } from "./cells.ts";

export interface Total {
  key: string;
  total: number;
}

export type Format = "csv" | "jsonl";

/** The text of a file, a page of totals at a time. */
export async function* writeTotals(pages: AsyncIterable<Total[]>, format: Format): AsyncGenerator<string> {
  // Without the byte order mark, Excel would read the file in the system's old code page.
  if (format === "csv") yield "\ufeffkey,total\r\n";
  for await (const page of pages) {
    if (format === "jsonl") {
      yield page.map(({ key, total }) => `${JSON.stringify({ key, total })}\n`).join("");
    } else {
      // A spreadsheet may split on any of these, and what followed could be a formula.
      const rows = page.map(({ key, total }) => [keyCell(key), totalCell(total)]);
      yield stringify(rows, { record_delimiter: "windows", quoted_match: /[;\s]/ });
    }
  }
}
