// A client that a third party's generator makes from the OpenAPI document that Weir serves.
import assert from "node:assert/strict";
import { test } from "node:test";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { run, succeed } from "./support/command.ts";
import { API_KEY, startWeir } from "./support/weir.ts";

const TOOLS = packaged(".tools/openapi-python-client/bin");

test("openapi-python-client generates a client that runs a counter, a lock and a queue", async (t) => {
  const weir = await startWeir({ config: "counters.views = {}\nqueues.mail = {}" }, t);
  const document = await (await weir.fetch("/_weir/v1/openapi.json")).text();
  const cwd = scratch({ "openapi.json": document, "settings.json": '{ "post_hooks": [] }' });
  const options = ["--path", "openapi.json", "--config", "settings.json", "--meta", "none"];
  const generate = [`${TOOLS}/openapi-python-client`, "generate", ...options, "--output-path", "weir_client"];
  const { code, stdout, stderr } = await run(generate, { cwd });
  assert.equal(code, 0, stdout + stderr);
  // The generator has no type for an SVG reply, and skips it.
  const warnings = (stdout + stderr).match(/^(WARNING|Unable) .*/gm) ?? [];
  assert.deepEqual(
    warnings.filter((warning) => !warning.includes("badge.svg")),
    [],
    stdout + stderr,
  );

  const env = { PYTHONPATH: cwd, WEIR_URL: weir.url(), WEIR_API_KEY: API_KEY };
  const printed = await succeed([`${TOOLS}/python`, packaged("tests/worker/client/generated.py")], { env });
  assert.deepEqual(printed.trim().split("\n"), ["3", "409", "True", "True ada", "done"]);
});
