import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import { packaged } from "../../lib/paths.ts";
import type { Argument } from "../redis.ts";
import { commandName } from "./protocol.ts";

const KEY_LOCKING = "allow-key-locking";

const GUARD = readFileSync(packaged("npm/local/front/guard.lua"), "utf8")
  .replace(/^\s*--.*$/gm, "")
  .replace(/\s+/g, " ");

export interface Script {
  /** The digest and the source as the client knows them. */
  digest: string;
  source: string;
}

/** The two arguments that guard.lua takes from the end of a call. */
export interface GuardSettings {
  stopAfter: number | undefined;
  maxMemory: number;
}

/** Puts each script under guard.lua, and maps the digests that clients know to the ones that Redis does. */
export class Scripts {
  readonly #takesKeyLocking: boolean;
  readonly #known = new Map<string, Script & { guardedDigest: string }>();

  constructor(takesKeyLocking: boolean) {
    this.#takesKeyLocking = takesKeyLocking;
  }

  /** The command as stock Redis must see it, and the script that it runs, if any. */
  translate(command: Argument[], settings: GuardSettings): { command: Argument[]; script?: Script } {
    const [name, first] = [commandName(command), command[1]];
    if (first === undefined) return { command };
    if (name === "SCRIPT") {
      const load = String(first).toUpperCase() === "LOAD";
      const rest = command.slice(2).map((word) => (load ? this.#guard(String(word)) : this.#guardedDigest(word)));
      return { command: [name, first, ...rest] };
    }
    if (!name.startsWith("EVAL")) return { command };
    const byDigest = name.startsWith("EVALSHA");
    const guarded = command.with(1, byDigest ? this.#guardedDigest(first) : this.#guard(String(first)));
    const script = this.#known.get(byDigest ? String(first).toLowerCase() : hash("sha1", String(first)));
    if (!script) return { command };
    return { command: [...guarded, String(settings.stopAfter ?? -1), String(settings.maxMemory)], script };
  }

  #guardedDigest(digest: Argument): Argument {
    return this.#known.get(String(digest).toLowerCase())?.guardedDigest ?? digest;
  }

  #guard(source: string): string {
    const [shebang = "", list] = /^#!lua(?: flags=(\S+))?[^\n]*/.exec(source) ?? [];
    const flags = list?.split(",") ?? [];
    const locksKeys = flags.includes(KEY_LOCKING);
    if (locksKeys && !this.#takesKeyLocking) return source;

    const others = flags.filter((flag) => flag !== KEY_LOCKING).join(",");
    const body = source.slice(shebang.length);
    // The script's lines keep their numbers, whether or not Redis still needs a first line of flags.
    const [head, lines] = others ? [`#!lua flags=${others}\n`, body.slice(1)] : ["", body];
    const guarded = `${head}${GUARD} return guard(${locksKeys}, function(redis) ${lines}\nend)`;
    const digest = hash("sha1", source);
    this.#known.set(digest, { digest, source, guardedDigest: hash("sha1", guarded) });
    return guarded;
  }
}
