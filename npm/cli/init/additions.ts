// What Weir needs in a wrangler config that the user already has.
import { Failure } from "../../lib/failure.ts";
import { CRON, cronOf, findDatabase, type WorkerSettings } from "../../lib/project.ts";
import { REQUIRED_SECRETS } from "../../lib/secrets.ts";
import type { Edit } from "./edit.ts";

export interface Addition extends Edit {
  description: string;
}

/** Every minute too, spelled so that the wrapper can tell Weir's trigger from an application's. */
const SECOND_CRON = "*/1 * * * *";

const TOML_GLOB = "**/*.toml";

/** Behaviour of the runtime that Weir relies on, and the compatibility date from which each is the default. */
const FLAGS = {
  handle_cross_request_promise_resolution: "2024-10-14",
  cache_option_enabled: "2024-11-11",
  enable_request_signal: "2026-11-17",
};

/** `home` is the path from the project to the package. */
export function additionsTo(file: string, top: WorkerSettings, home: string): Addition[] {
  if (top.pages_build_output_dir) {
    throw new Failure(`${file} is a Pages project, which can have no cron trigger: move it to Workers first`);
  }
  if (!top.main) throw new Failure(`${file} has no "main", so there is no Worker to add Weir to`);
  const name = top.name ? `${top.name}-weir` : "weir";
  const additions = [
    ...database(top, name, home),
    ...cron(top, top.triggers),
    ...textRule(top),
    ...flags(top),
    ...requiredSecrets(top),
  ];
  // An environment never inherits bindings, and inherits the other settings only where it has none of its own.
  for (const [env, own] of Object.entries(top.env ?? {})) {
    const inEnv = [
      ...database(own, `${name}-${env}`, home),
      ...cron(own, own.triggers ?? top.triggers).filter(({ path }) => own.triggers || path[0] === "vars"),
      ...(own.rules ? textRule(own) : []),
      ...(own.compatibility_flags ? flags({ ...top, ...own }) : []),
      ...requiredSecrets(own),
    ];
    for (const { path, value, description } of inEnv) {
      additions.push({ path: ["env", env, ...path], value, description: `${description} (environment ${env})` });
    }
  }
  return additions;
}

function database(settings: WorkerSettings, name: string, home: string): Addition[] {
  if (findDatabase(".", settings)) return [];
  // Any kind of binding, or a variable, can have taken the name.
  const binding = JSON.stringify({ ...settings, env: undefined }).includes('"DB"') ? "WEIR_DB" : "DB";
  const item = { binding, database_name: name, migrations_dir: `${home}/migrations` };
  return [{ path: ["d1_databases"], value: [item], description: `the D1 database "${name}", bound as ${binding}` }];
}

function cron(settings: WorkerSettings, { crons = [] }: WorkerSettings["triggers"] = {}): Addition[] {
  const trigger = (text: string) =>
    crons.includes(text)
      ? []
      : [{ path: ["triggers", "crons"], value: [text], description: `the cron trigger "${text}"` }];
  const isApplications = crons.includes(CRON) && !findDatabase(".", settings) && !settings.vars?.WEIR_CRON;
  if (!isApplications) return trigger(cronOf(settings));
  const description = `the variable WEIR_CRON, which leaves the trigger "${CRON}" to your own handler`;
  return [...trigger(SECOND_CRON), { path: ["vars", "WEIR_CRON"], value: SECOND_CRON, description }];
}

function textRule({ rules = [] }: WorkerSettings): Addition[] {
  const description = "a rule that lets the Worker import .toml files as text";
  if (rules.some(({ type, globs }) => type === "Text" && globs.includes(TOML_GLOB))) return [];
  // Wrangler ignores a rule that follows one of the same type without `fallthrough`, so join the one that is there.
  const index = rules.findIndex(({ type }) => type === "Text");
  if (index >= 0) return [{ path: ["rules", index, "globs"], value: [TOML_GLOB], description }];
  return [{ path: ["rules"], value: [{ type: "Text", globs: [TOML_GLOB], fallthrough: true }], description }];
}

function flags({ compatibility_date = "", compatibility_flags = [] }: WorkerSettings): Addition[] {
  return Object.entries(FLAGS)
    .filter(([flag, since]) => compatibility_date < since && !compatibility_flags.includes(flag))
    .map(([flag]) => ({ path: ["compatibility_flags"], value: [flag], description: `the compatibility flag ${flag}` }));
}

/** A config that lists its secrets is given no others in a local run. */
function requiredSecrets({ secrets }: WorkerSettings): Addition[] {
  return REQUIRED_SECRETS.filter((name) => secrets && !secrets.required?.includes(name)).map((name) => ({
    path: ["secrets", "required"],
    value: [name],
    description: `the required secret ${name}`,
  }));
}
