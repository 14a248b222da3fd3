// The manual's pages and their samples, for the tests that run or check them.
import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { packaged } from "../../../npm/lib/paths.ts";
import { run, WEIR } from "./command.ts";
import { eventually } from "./weir.ts";

/** Paths from the project's root. */
export const PAGES = globSync(["*.md", "docs/**/*.md"], { cwd: packaged() }).sort();

const FENCED = /^```(\w*)\n(.*?)^```$/gms;

const read = (page: string) => readFileSync(packaged(page), "utf8");

export function prose(page: string): string {
  return read(page).replace(FENCED, "");
}

export function blocks(page: string): { language: string; code: string }[] {
  return [...read(page).matchAll(FENCED)].map(([, language = "", code = ""]) => ({ language, code }));
}

export function samples(page: string, language: string): string[] {
  return blocks(page).flatMap((block) => (block.language === language ? [block.code] : []));
}

/** Splits a `console` sample into its commands, each with what it is said to print. */
export function commandsIn(sample: string): { command: string; output: string }[] {
  const steps = sample.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm);
  return [...steps].map(([, command = "", output = ""]) => ({ command, output }));
}

/** Runs a `console` sample, in which `...` stands for any text within a line, and compares what it prints. */
export async function runConsole(sample: string, variables: Record<string, string>): Promise<void> {
  const env = { PATH: process.env.PATH, ...variables };
  // `npx weir` is the checkout's command. A `sleep` waits for background work, so its line is retried instead.
  const prelude = `npx() { "${WEIR.join('" "')}" "\${@:2}"; }; sleep() { :; }`;
  assert.ok(commandsIn(sample).length > 0);
  for (const { command, output } of commandsIn(sample)) {
    const parts = output
      .trimEnd()
      .split("...")
      .map((text) => text.replace(/[^\w\s]/g, "\\$&"));
    const check = async () => {
      const { code, stdout, stderr } = await run(["bash", "-c", `${prelude}; ${command}`], { env });
      assert.match(stdout.replaceAll("\r", "").trimEnd(), new RegExp(`^${parts.join(".*")}$`));
      assert.equal(code, 0, `${command}: ${stderr}`);
    };
    await (command.startsWith("sleep ") ? eventually(check, 60_000) : check());
  }
}
