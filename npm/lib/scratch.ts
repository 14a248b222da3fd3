import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

let parent: string | undefined;

/** A new private folder with these files, which goes when the process ends. */
export function scratch(files: Record<string, string | Uint8Array> = {}): string {
  if (!parent) {
    const made = mkdtempSync(join(tmpdir(), "weir-"));
    process.once("exit", () => rmSync(made, { recursive: true, force: true, maxRetries: 3 }));
    parent = made;
  }
  const folder = mkdtempSync(`${parent}/`);
  for (const [name, contents] of Object.entries(files)) writeFileSync(join(folder, name), contents);
  return folder;
}
