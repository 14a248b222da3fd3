import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import { packaged } from "../../lib/paths.ts";
import type { Argument } from "../redis.ts";

const FLAG = "allow-key-locking";

const GUARD = readFileSync(packaged("npm/local/front/declared-keys.lua"), "utf8")
  .replace(/^\s*--.*$/gm, "")
  .replace(/\s+/g, " ");

/** Stock Redis refuses Upstash's flag, so flagged scripts are rewritten and their digests mapped. */
export class KeyLocking {
  readonly #digests = new Map<string, string>();

  /** The command as stock Redis must see it. `name` is in upper case. */
  translate(name: string, command: Argument[]): Argument[] {
    const first = command[1];
    if (first === undefined) return command;
    if (name === "EVALSHA" || name === "EVALSHA_RO") return command.with(1, this.#digest(first));
    if (name === "EVAL" || name === "EVAL_RO") return command.with(1, this.#rewrite(first));
    if (name !== "SCRIPT") return command;
    const load = String(first).toUpperCase() === "LOAD";
    return [
      name,
      first,
      ...command.slice(2).map((argument) => (load ? this.#rewrite(argument) : this.#digest(argument))),
    ];
  }

  #digest(digest: Argument): Argument {
    return this.#digests.get(String(digest).toLowerCase()) ?? digest;
  }

  #rewrite(script: Argument): Argument {
    const source = String(script);
    const shebang = /^#!lua flags=(\S+)[^\n]*\n/.exec(source);
    const flags = shebang?.[1]?.split(",") ?? [];
    if (!shebang || !flags.includes(FLAG)) return script;
    const others = flags.filter((flag) => flag !== FLAG).join(",");
    const rewritten = `${others && `#!lua flags=${others}`}\n${GUARD} ${source.slice(shebang[0].length)}`;
    this.#digests.set(hash("sha1", source), hash("sha1", rewritten));
    return rewritten;
  }
}
