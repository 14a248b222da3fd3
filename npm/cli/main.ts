#!/usr/bin/env node
import { exitWith, Failure } from "../lib/failure.ts";

interface Command {
  usage: string;
  purpose: string;
  /** Loaded on use: `check` runs in every build and should not wait for Miniflare. */
  load(): Promise<{ run(args: string[]): Promise<void> }>;
}

const COMMANDS: Record<string, Command> = {
  init: {
    usage: "[--name WORKER] [--origin URL]",
    purpose: "Write wrangler.toml, worker.js, weir.toml and local secrets into this folder.",
    load: () => import("./init.ts"),
  },
  check: {
    usage: "[URL...] [--method GET] [--config FILE]",
    purpose: "Validate the config, and say which route and rules each URL meets.",
    load: () => import("./check.ts"),
  },
  dev: {
    usage: "[--config FILE] [--port 8787] [--origin URL]",
    purpose: "Run locally, with Redis, D1, cron and, if the config names no origin, a demo site.",
    load: () => import("./dev.ts"),
  },
  replay: {
    usage: "LOG... [--config FILE] [--top 10] [--json]",
    purpose: "Try the config on access logs in the combined format (plain, .gz, or - for standard input).",
    load: () => import("./replay/index.ts"),
  },
  deploy: {
    usage: "[--secrets-file FILE] [--env NAME] [--dry-run]",
    purpose: "Check the config and secrets, then create and migrate D1, and deploy.",
    load: () => import("./deploy.ts"),
  },
  doctor: {
    usage: "URL [--secrets-file FILE]",
    purpose: "Print a running Weir's diagnosis. The key is WEIR_ADMIN_KEY, from that file or the environment.",
    load: () => import("./doctor.ts"),
  },
};

function help(names: string[]): string {
  return names.map((name) => `weir ${name} ${COMMANDS[name]?.usage}\n    ${COMMANDS[name]?.purpose}`).join("\n");
}

async function main([name = "help", ...args]: string[]): Promise<void> {
  const names = Object.keys(COMMANDS);
  if (["help", "--help", "-h"].includes(name)) return console.log(help(names));
  const command = names.includes(name) && COMMANDS[name];
  if (!command) throw new Failure(`there is no command "${name}"\n\n${help(names)}`);
  if (args.includes("--help") || args.includes("-h")) return console.log(help([name]));
  await (await command.load()).run(args);
}

await main(process.argv.slice(2)).catch(exitWith);
