import { readFileSync } from "node:fs";

/** Without the byte order mark that some editors write. */
export function readText(path: string): string {
  return new TextDecoder().decode(readFileSync(path));
}

/** "a", "a and b", "a, b and c". */
export function list(items: string[]): string {
  return new Intl.ListFormat("en-GB").format(items);
}
