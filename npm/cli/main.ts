#!/usr/bin/env node
import { exitWith, Failure } from "../lib/failure.ts";
import { packaged } from "../lib/paths.ts";
import { readText } from "../lib/text.ts";

interface Command {
  usage: string;
  purpose: string;
  /** Loaded on use: `check` runs in every build and should not wait for Miniflare. */
  load(): Promise<{ run(args: string[]): Promise<void> }>;
}

const COMMANDS: Record<string, Command> = {
  init: {
    usage: "[--for wordpress | nextjs | laravel | api] [--name WORKER] [--origin URL]",
    purpose: "Start a project in this folder, or add Weir to the Worker that is here.",
    load: () => import("./init/index.ts"),
  },
  check: {
    usage: "[URL...] [--method GET] [--config FILE]",
    purpose: "Validate the config, and say which route and rules each URL meets.",
    load: () => import("./check.ts"),
  },
  dev: {
    usage: "[--config FILE] [--port 8787] [--origin URL] [--persist] [--env NAME]",
    purpose: "Run the project locally, with Redis, D1, cron and, if it has no origin, a demo site.",
    load: () => import("./dev/index.ts"),
  },
  redis: {
    usage: "[--port 8079] [--persist] [--env NAME] [-- COMMAND...]",
    purpose: "Run only the local Redis, for wrangler dev or Vite; with a command, for as long as that runs.",
    load: () => import("./redis.ts"),
  },
  replay: {
    usage: "LOG... [--config FILE] [--host NAME] [--no-forwarded] [--per-isolate 6] [--top 10] [--json]",
    purpose:
      "Try the config on access logs (text or JSON; plain, .gz, or - for standard input), and estimate the bill.",
    load: () => import("./replay/index.ts"),
  },
  deploy: {
    usage: "[--secrets-file FILE] [--env NAME] [--dry-run] [--skip-doctor]",
    purpose: "Check the config and secrets, then create and migrate D1, and deploy.",
    load: () => import("./deploy/index.ts"),
  },
  doctor: {
    usage: "(URL | --redis) [--secrets-file FILE] [--env NAME]",
    purpose: "Print a running Weir's diagnosis; or try every script on your Redis, before you deploy.",
    load: () => import("./doctor/index.ts"),
  },
  export: {
    usage: "URL COUNTER [--out FILE] [--format csv|jsonl] [--changed-since TIME] [--secrets-file FILE]",
    purpose: "Write every total of a counter as CSV or JSON Lines.",
    load: () => import("./export.ts"),
  },
  import: {
    usage: "URL COUNTER FILE [--dry-run] [--merge-pages [--lower-case]] [--secrets-file FILE]",
    purpose: "Set a counter's totals from CSV or JSON Lines, or merge the totals of a page's old spellings.",
    load: () => import("./import.ts"),
  },
};

function help(names: string[]): string {
  return names.map((name) => `weir ${name} ${COMMANDS[name]?.usage}\n    ${COMMANDS[name]?.purpose}`).join("\n");
}

async function main([name = "help", ...args]: string[]): Promise<void> {
  const names = Object.keys(COMMANDS);
  if (["help", "--help", "-h"].includes(name)) return console.log(help(names));
  if (["version", "--version", "-v", "-V"].includes(name)) {
    return console.log(JSON.parse(readText(packaged("package.json"))).version);
  }
  const command = names.includes(name) && COMMANDS[name];
  if (!command) throw new Failure(`there is no command "${name}"\n\n${help(names)}`);
  const own = args.includes("--") ? args.slice(0, args.indexOf("--")) : args;
  if (own.includes("--help") || own.includes("-h")) return console.log(help([name]));
  await (await command.load()).run(args);
}

await main(process.argv.slice(2)).catch(exitWith);
