// Adds to a wrangler config as text, so that its comments and layout stay.
import { isDeepStrictEqual } from "node:util";
import { findNodeAtLocation, parseTree, stripComments } from "jsonc-parser";
import { parse, stringify } from "smol-toml";
import { Failure } from "../../lib/failure.ts";

type Item = string | Record<string, unknown>;

export interface Edit {
  path: (string | number)[];
  /** Text is a new setting. A list of one adds its item to the list at `path`, which is made if it is missing. */
  value: string | Item[];
}

export function applyEdit(file: string, text: string, edit: Edit): string {
  const eol = text.includes("\r\n") ? "\r\n" : "\n";
  const edited = file.endsWith(".toml") ? editToml(text, edit, eol) : editJson(text, edit, eol);
  if (edited) return edited;
  throw new Failure(`cannot edit ${file}: add ${inline(edit.value)} to its ${edit.path.join(".")}, and run init again`);
}

function nested(path: Edit["path"], value: unknown): unknown {
  return path.reduceRight((inner, step) => ({ [step]: inner }), value);
}

/** The parser's own `modify` would reformat the lines around the edit, and move a comment that ends one. */
function editJson(text: string, { path, value }: Edit, eol: string): string | undefined {
  const root = parseTree(text);
  const nodes = [root, ...path.map((_, index) => root && findNodeAtLocation(root, path.slice(0, index + 1)))];
  const depth = nodes.findLastIndex(Boolean);
  const parent = nodes[depth];
  if (!parent?.children) return undefined;

  const closing = parent.offset + parent.length - 1;
  const last = parent.children.at(-1);
  const lastEnd = last ? last.offset + last.length : parent.offset + 1;
  const gap = text.slice(lastEnd, closing);
  const hasTrailingComma = stripComments(gap).includes(",");

  const [unit = "  "] = /^[ \t]+(?=")/m.exec(text) ?? [];
  const isOneLine = !gap.includes("\n");
  const added = depth === path.length ? value[0] : nested(path.slice(depth + 1), value);
  const member =
    (parent.type === "object" ? `"${path[depth]}": ` : "") + JSON.stringify(added, null, isOneLine ? "" : unit);
  const placed = isOneLine ? (last ? " " : "") + member : `\n${member}`.replaceAll("\n", eol + unit.repeat(depth + 1));
  const [before, after] = hasTrailingComma ? ["", ","] : [last ? "," : "", ""];
  const gapEnd = lastEnd + gap.trimEnd().length;
  return text.slice(0, lastEnd) + before + gap.trimEnd() + placed + after + text.slice(gapEnd);
}

/**
 * TOML can spell one setting in many ways, and its parser keeps no positions. So this tries each place where the value
 * could go, and keeps the first result that parses to the old settings plus that value.
 */
function editToml(text: string, { path, value }: Edit, eol: string): string | undefined {
  const settingsOf = (toml: string) => JSON.parse(JSON.stringify(parse(toml)));
  const wanted = (["push", "unshift"] as const).map((end) => {
    const settings = settingsOf(text);
    const table = path
      .slice(0, -1)
      .reduce((outer, step) => Object.assign(outer, { [step]: outer[step] ?? {} })[step], settings);
    const name = path.at(-1) ?? "";
    if (Array.isArray(table[name])) table[name][end](...value);
    else table[name] = value;
    return settings;
  });
  return tomlCandidates(text, { path, value }, eol).find((candidate) => {
    try {
      return wanted.some((settings) => isDeepStrictEqual(settingsOf(candidate), settings));
    } catch {
      return false;
    }
  });
}

function tomlCandidates(text: string, { path, value }: Edit, eol: string): string[] {
  const after = (pattern: RegExp, addition: string) =>
    [...text.matchAll(pattern)].map(({ 0: found, index }) => {
      return text.slice(0, index + found.length) + addition + text.slice(index + found.length);
    });
  const item = inline(value[0] ?? "");
  const setting = `${path.at(-1)} = ${inline(value)}`;
  const tables = stringify(nested(path, value));
  return [
    ...after(/=\s*\[(?=\s*\])/g, item),
    ...after(/=\s*\[/g, `${item}, `),
    text.trimEnd() + `\n\n${tables.trim()}\n`.replaceAll("\n", eol),
    ...after(/^[ \t]*(\[|main\b).*$/gm, eol + setting),
    ...after(/\{(?=\s*\})/g, ` ${setting} `),
    ...after(/\{/g, ` ${setting},`),
  ];
}

function inline(value: Item | Item[]): string {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  return typeof value === "string" ? JSON.stringify(value) : `{ ${stringify(value).trim().split("\n").join(", ")} }`;
}
