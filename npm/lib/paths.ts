import { resolve } from "node:path";

/** A file of the checkout, or of the installed package, whose bundled command also sits two folders deep. */
export function packaged(...path: string[]): string {
  return resolve(import.meta.dirname, "../..", ...path);
}
