// One `npm pack` for all the test files of a run, which are separate processes.
import { hash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { packaged } from "../../../npm/lib/paths.ts";
import { succeed } from "./command.ts";
import { eventually } from "./weir.ts";

const PACKS = packaged("node_modules/.cache/weir-pack");

/** The runner's process id can come round again, so the name also changes with any file. */
async function runName(): Promise<string> {
  const files = await succeed(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], {
    cwd: packaged(),
  });
  const times = files.split("\0").map((file) => file && statSync(packaged(file), { throwIfNoEntry: false })?.mtimeMs);
  return `${process.ppid}-${hash("sha1", times.join())}`;
}

/** The path of the packed package. The process that makes the run's folder packs, and the others wait. */
export async function tarball(): Promise<string> {
  const name = await runName();
  const [packed, failed] = [join(PACKS, name, "weir.tgz"), join(PACKS, name, "failed")];
  mkdirSync(PACKS, { recursive: true });
  if (mkdirSync(join(PACKS, name), { recursive: true })) {
    for (const old of readdirSync(PACKS)) if (old !== name) rmSync(join(PACKS, old), { recursive: true });
    try {
      const file = await succeed(["npm", "pack", "--silent", "--pack-destination", join(PACKS, name)], {
        cwd: packaged(),
      });
      renameSync(join(PACKS, name, file.trim()), packed);
    } catch (error) {
      writeFileSync(failed, String(error));
      throw error;
    }
  }
  await eventually(() => existsSync(packed) || existsSync(failed), 240_000);
  if (existsSync(failed)) throw new Error(`npm pack failed: see ${failed}`);
  return packed;
}
