// Keys and totals as CSV cells that a spreadsheet neither converts nor runs, and saves again as they were.
//
// A spreadsheet would turn 007 into 7, MAR1 into a date and =A1 into a formula. A leading apostrophe makes any of
// them text. Most spreadsheets save the apostrophe and some drop it, and both read back as the same key.
import { Failure } from "../../lib/failure.ts";

/** A path, or words with no digit in them. */
const ALWAYS_TEXT = /^(\/.*|\p{L}\P{N}*)$/u;
/** Spreadsheets read these in any letter case, in their user's language, and save them in capitals. */
const TRUTH_VALUE = /^(true|false|wahr|falsch|vrai|faux|verdadero|verdadeiro|vero|falso|waar|onwaar)$/i;
/** How people label a row of sums that they add below the data. */
const SUM_LABEL = /^(grand |sub)?(totals?|sum|summe|somme|suma|gesamt):?$/i;
/** What a spreadsheet may alter even in text. Such a key is written as a JSON string, as is one that looks like one. */
const FRAGILE = /[\p{Cc}\u2028\u2029]|^[\s"]|\s$/u;
/** Spreadsheets show longer numbers as 1.23457E+11, and save what they show. */
const LONGEST_NUMBER = 11;

export function keyCell(key: string): string {
  if (FRAGILE.test(key)) return `'${JSON.stringify(key)}`;
  return ALWAYS_TEXT.test(key) && !TRUTH_VALUE.test(key) && !SUM_LABEL.test(key) ? key : `'${key}`;
}

export function totalCell(total: number): string {
  return String(total).length > LONGEST_NUMBER ? `'${total}` : String(total);
}

export function keyIn(cell: string): string {
  if (SUM_LABEL.test(cell)) throw new Failure(`this looks like a row of sums: remove it, or write the key as '${cell}`);
  if (!cell.startsWith(`'"`)) return cell.replace(/^'/, "");
  try {
    return JSON.parse(cell.slice(1));
  } catch {
    throw new Failure(`a key that starts with '" must go on as a JSON string`);
  }
}

/** Grouped digits are refused, because 1,234 and 1.234 are fractions in half of the world. */
export function totalIn(cell: string): number {
  const [, digits] = /^'?([+-]?\d+)([.,]00?)?$/.exec(cell.trim()) ?? [];
  if (digits === undefined) {
    const advice = /\de[+-]?\d/i.test(cell)
      ? "was rounded by a spreadsheet: format the column as text, and enter it again"
      : "is not a whole number: write it in digits alone, with no separator or unit";
    throw new Failure(`the total ${JSON.stringify(cell)} ${advice}`);
  }
  if (!Number.isSafeInteger(Number(digits)) && BigInt(digits) ** 2n !== 2n ** 106n) {
    throw new Failure(`the total ${digits} is beyond ±2^53`);
  }
  return Number(digits);
}

export function privateIn(cell: string): { private?: boolean } {
  const word = cell.trim().toLowerCase();
  if (word === "") return {};
  if (["yes", "true", "1"].includes(word)) return { private: true };
  if (["no", "false", "0"].includes(word)) return { private: false };
  throw new Failure(`"private" must be yes, no or empty, not ${JSON.stringify(cell)}`);
}
