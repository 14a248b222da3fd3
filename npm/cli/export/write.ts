import { stringify } from "csv-stringify/sync";
import { keyCell, totalCell } from "./cells.ts";

export interface Total {
  key: string;
  total: number;
  /** Whether the key is hidden from callers with no API key. If it is left out, an import does not change that. */
  private?: boolean;
}

export type Format = "csv" | "jsonl";

/** The text of a file, a page of totals at a time. */
export async function* writeTotals(pages: AsyncIterable<Total[]>, format: Format): AsyncGenerator<string> {
  // Without the byte order mark, Excel would read the file in the system's old code page.
  if (format === "csv") yield "\ufeffkey,total,private\r\n";
  for await (const page of pages) {
    if (format === "jsonl") {
      yield page.map((row) => `${JSON.stringify(row)}\n`).join("");
    } else {
      const rows = page.map((row) => [keyCell(row.key), totalCell(row.total), row.private ? "yes" : ""]);
      // A spreadsheet may split on any of these, and what followed could be a formula.
      yield stringify(rows, { record_delimiter: "windows", quoted_match: /[;\s]/ });
    }
  }
}
