// Running the project's commands as a user does.
import { type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import type { TestContext } from "node:test";
import { packaged } from "../../../npm/lib/paths.ts";
import { scratch } from "../../../npm/lib/scratch.ts";
import { eventually } from "./weir.ts";

/** The checkout's `weir` command. */
export const WEIR = [process.execPath, packaged("npm/cli/main.ts")];

export function start([program = "", ...args]: string[], options: SpawnOptions = {}) {
  const child = spawn(program, args, { ...options, stdio: "pipe" });
  const printed = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      printed[name] += text;
    });
  }
  const ended = once(child, "close").then(([code]) => ({ code: code as number | null, ...printed }));
  return { child, printed, ended };
}

export function run(command: string[], options?: SpawnOptions): ReturnType<typeof start>["ended"] {
  const { child, ended } = start(command, options);
  child.stdin.end();
  return ended;
}

/** The output of a command that must succeed. */
export async function succeed(command: string[], options?: SpawnOptions): Promise<string> {
  const { code, stdout, stderr } = await run(command, options);
  if (code !== 0) throw new Error(`${command.join(" ")} ended with ${code}:\n${stdout}\n${stderr}`);
  return stdout;
}

/** Starts `dev` or `redis` on a free port, in a process group of its own, as a shell does. It stops with the test. */
export async function startDev(test: TestContext, command: string[], options?: SpawnOptions) {
  // Local Workers find each other by name, and those of other tests have the same names.
  const env = { WRANGLER_REGISTRY_PATH: scratch(), ...(options?.env ?? process.env) };
  const dev = start([...command, "--port", "0"], { ...options, env, detached: true });
  test.after(() => dev.child.kill() && dev.ended);
  await eventually(() => dev.printed.stdout.includes("Ctrl-C") || dev.child.exitCode !== null, 120_000);
  const [url, apiKey, adminKey] = [/running at (\S+)/, /API key +(\S+)/, /Admin key +(\S+)/].map(
    (pattern) => pattern.exec(dev.printed.stdout)?.[1],
  );
  if (!url) throw new Error(`dev did not start:\n${dev.printed.stdout}\n${dev.printed.stderr}`);
  return { ...dev, url, apiKey, adminKey };
}
