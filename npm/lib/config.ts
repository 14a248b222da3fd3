import { existsSync, readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { parse, type TomlTable } from "smol-toml";
import { Failure } from "./failure.ts";
import { packaged } from "./paths.ts";

interface Validator {
  check_config(text: string): string | undefined;
  explain(text: string, method: string, url: string): string;
}

/** The Worker's own Wasm, so the command and a deployment never disagree about a config. */
export async function validator(): Promise<Validator> {
  const wasm = await import(pathToFileURL(packaged("build/weir.js")).href);
  wasm.initSync({ module: readFileSync(packaged("build/weir_bg.wasm")) });
  return wasm;
}

/** The text of a config that the Worker accepts. */
export async function readConfig(path: string): Promise<string> {
  if (!existsSync(path)) throw new Failure(`${path} does not exist: name a file with --config, or run "weir init"`);
  const text = readText(path);
  await checkConfig(path, text);
  return text;
}

export async function checkConfig(source: string, text: string): Promise<void> {
  const problem = (await validator()).check_config(text);
  if (problem) throw new Failure(`${source}: ${problem}`);
}

export function readText(path: string): string {
  return new TextDecoder().decode(readFileSync(path));
}

/** The parts of a valid config that these tools look at. */
export type Config = TomlTable & {
  origin?: string;
  redis?: { prefix?: string };
  counters?: Record<string, TomlTable>;
  rankings?: Record<string, TomlTable>;
  queues?: Record<string, { push?: string }>;
};

export function parseConfig(text: string): Config {
  return parse(text, { integersAsBigInt: "asNeeded" });
}
