import { dirname } from "node:path";
import { parseArgs } from "node:util";
import { readConfig, validator } from "../lib/config.ts";
import { hasBuiltInOrigin } from "../lib/project.ts";
import { updateTypes } from "../lib/types.ts";

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: { config: { type: "string", default: "weir.toml" }, method: { type: "string", default: "GET" } },
  });
  const hasOrigin = hasBuiltInOrigin(dirname(values.config));
  const text = await readConfig(values.config, hasOrigin);
  updateTypes(values.config, text);
  console.log(`${values.config} is valid`);
  const { explain } = await validator();
  for (const url of positionals) {
    const absolute = url.startsWith("/") ? `http://localhost${url}` : url;
    console.log(`\n${explain(text, values.method.toUpperCase(), absolute, hasOrigin)}`);
  }
}
