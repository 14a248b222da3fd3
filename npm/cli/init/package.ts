import { existsSync, realpathSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";
import { packaged } from "../../lib/paths.ts";

/** How a project's files refer to this package. */
export interface Package {
  isInstalled: boolean;
  /** Its folder, for the settings that take only a path. */
  home: string;
  /** What the Worker imports. */
  module: string;
  /** How a build step runs the command. */
  command: string;
}

function fromHere(path: string): string {
  return relative(".", path)
    .replaceAll(sep, "/")
    .replace(/^(?!\.\.\/)/, "./");
}

/** In a workspace, the package may be installed in a folder above the project. */
export function findPackage(folder = process.cwd()): Package {
  const home = join(folder, "node_modules/weir");
  if (existsSync(home) && realpathSync(home) === packaged()) {
    // Not through npx, which would fetch whatever the registry calls "weir" if this package were missing.
    const command = `"${fromHere(join(folder, "node_modules/.bin/weir"))}"`;
    return { isInstalled: true, home: fromHere(home), module: "weir", command };
  }
  if (dirname(folder) !== folder) return findPackage(dirname(folder));
  return {
    isInstalled: false,
    home: fromHere(packaged()),
    module: fromHere(packaged("src/runtime/worker.js")),
    command: `node "${fromHere(realpathSync(process.argv[1] ?? ""))}"`,
  };
}
