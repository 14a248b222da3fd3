import { existsSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { writeTypes } from "../client/names.ts";
import { packaged } from "./paths.ts";
import { findWranglerFile, isOwnEntry, parseWranglerFile } from "./project.ts";

/** Gives a typed project the names in its valid weir.toml, in a file beside its entry. Returns that file. */
export function updateTypes(configFile: string, text: string): string | undefined {
  const folder = dirname(configFile);
  const file = findWranglerFile(folder);
  const isTyped = ["tsconfig.json", "jsconfig.json"].some((name) => existsSync(join(folder, name)));
  if (!file || !isTyped || basename(configFile) !== "weir.toml" || resolve(folder) === packaged()) return undefined;
  const { main = "" } = parseWranglerFile(file);
  const sources = existsSync(join(folder, "src")) ? "src" : ".";
  return writeTypes(text, join(folder, isOwnEntry(folder, main) ? dirname(main) : sources));
}
