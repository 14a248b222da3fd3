import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { unstable_readConfig as readWranglerConfig } from "wrangler";
import { additionsTo } from "../../npm/cli/init/additions.ts";
import { applyEdit } from "../../npm/cli/init/edit.ts";
import { packaged } from "../../npm/lib/paths.ts";
import { parseWranglerFile } from "../../npm/lib/project.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { readSecrets } from "../../npm/lib/secrets.ts";
import { run, succeed, WEIR } from "./support/command.ts";

const read = (cwd, file) => readFileSync(join(cwd, file), "utf8");
const init = (cwd, ...args) => succeed([...WEIR, "init", ...args], { cwd });
const resolved = (cwd, file, env) => readWranglerConfig({ config: join(cwd, file), env }, { hideWarnings: true });

const CONFIGS = {
  "wrangler.toml": `# The shop
name = "shop" # its name
main = "app.js"
compatibility_date = "2026-12-01"

[triggers]
crons = [
  "0 3 * * *", # the nightly report
]

[[d1_databases]] # orders
binding = "DB"
database_name = "orders"
`,
  "wrangler.jsonc": `// The shop
{
\t"name": "shop", // its name
\t"main": "app.js",
\t"triggers": {
\t\t"crons": ["0 3 * * *"], // the nightly report
\t},
\t/* orders */
\t"d1_databases": [{ "binding": "DB", "database_name": "orders" }],
\t"compatibility_date": "2026-12-01" // the last setting
}
`,
  "wrangler.json": JSON.stringify({
    name: "shop",
    main: "app.js",
    compatibility_date: "2026-12-01",
    triggers: { crons: ["0 3 * * *"] },
    d1_databases: [{ binding: "DB", database_name: "orders" }],
  }),
};

test("a file of secrets may end its lines in any way", () => {
  for (const end of ["\n", "\r\n", "\r"]) {
    const cwd = scratch({ ".dev.vars": ["\ufeffA=1", "", "# note", "B='two'", ""].join(end) });
    assert.deepEqual(readSecrets(join(cwd, ".dev.vars")), { A: "1", B: "two" });
  }
});

for (const [file, text] of Object.entries(CONFIGS)) {
  test(`init adds to a ${file}, keeps its comments and its own DB, and says what it changed`, async () => {
    const cwd = scratch({ [file]: `\ufeff${text.replaceAll("\n", "\r\n")}`, "app.js": "", ".dev.vars": "MINE=1" });
    const output = await init(cwd);
    assert.match(output, /Added to wrangler.*"shop-weir", bound as WEIR_DB.*cron trigger.*weir\(config, app\)/s);

    const worker = resolved(cwd, file);
    assert.deepEqual([worker.name, worker.triggers.crons.toSorted()], ["shop", ["* * * * *", "0 3 * * *"]]);
    const databases = worker.d1_databases.map(({ binding, database_name }) => `${binding} ${database_name}`);
    assert.deepEqual(databases, ["DB orders", "WEIR_DB shop-weir"]);
    assert.ok(existsSync(join(cwd, worker.d1_databases[1].migrations_dir, "0001_limits.sql")));
    assert.partialDeepStrictEqual(worker.rules, [{ type: "Text", globs: ["**/*.toml"], fallthrough: true }]);

    const edited = read(cwd, file);
    for (const line of text.split("\n").filter((line) => /#|\/\/|\/\* /.test(line))) {
      assert.ok(edited.replace(/[,\s]/g, "").includes(line.replace(/.*\]/, "").replace(/[,\s]/g, "")), line);
    }
    if (text.includes("\n")) assert.doesNotMatch(edited, /[^\r]\n/);
    assert.equal(readSecrets(join(cwd, ".dev.vars")).MINE, "1");
    assert.equal(read(cwd, "app.js"), "");

    const again = await run([...WEIR, "init"], { cwd });
    assert.match(again.stderr, /already has weir\.toml/);
    assert.equal(read(cwd, file), edited);
  });
}

test("every way of spelling the settings in TOML is added to, and nothing else changes", () => {
  const top = 'name = "a"\nmain = "a.js"\ncompatibility_date = "2024-01-01"\n';
  const spellings = [
    [
      "",
      'triggers.crons = ["0 3 * * *"]',
      "triggers = {}",
      'triggers = { crons = [] } # crons = ["not this"]',
      'note = """\n[triggers]\ncrons = []\n"""',
    ],
    ["", "d1_databases = []", 'd1_databases = [\n  { binding = "DB", database_name = "mine" },\n]'],
    ["", 'compatibility_flags = ["nodejs_compat"]', 'rules = [{ type = "Text", globs = ["**/*.md"] }]'],
    ["", '[[kv_namespaces]]\nbinding = "DB"', '[vars]\nA = "= ["', '[env.staging.vars]\nA = "1"'],
  ];
  const texts = spellings.reduce((heads, lines) => heads.flatMap((head) => lines.map((l) => `${head}${l}\n`)), [top]);
  for (const text of texts) {
    const additions = additionsTo("w.toml", parseWranglerFile("w.toml", text), packaged());
    const edited = additions.reduce((toml, addition) => applyEdit("w.toml", toml, addition), text);
    assert.deepEqual(additionsTo("w.toml", parseWranglerFile("w.toml", edited), packaged()), [], edited);
    let at = 0;
    for (const character of text.trimEnd()) at = edited.indexOf(character, at) + 1 || assert.fail(edited);
  }
});

test("each environment gets a database, and an application keeps its own every-minute trigger", async () => {
  const settings = {
    name: "shop",
    main: "app.js",
    compatibility_date: "2025-06-01",
    triggers: { crons: ["* * * * *"] },
    secrets: { required: ["MINE"] },
    env: { staging: {}, quiet: { triggers: { crons: [] } } },
  };
  const cwd = scratch({ "wrangler.json": JSON.stringify(settings, null, 2), ".env": "MINE=1\n" });
  await init(cwd);
  const summary = (env) => {
    const { d1_databases, triggers, vars } = resolved(cwd, "wrangler.json", env);
    return [d1_databases[0].database_name, triggers.crons, vars.WEIR_CRON];
  };
  assert.deepEqual(summary(), ["shop-weir", ["* * * * *", "*/1 * * * *"], "*/1 * * * *"]);
  assert.deepEqual(summary("staging"), ["shop-weir-staging", ["* * * * *", "*/1 * * * *"], "*/1 * * * *"]);
  assert.deepEqual(summary("quiet"), ["shop-weir-quiet", ["* * * * *"], undefined]);
  const { compatibility_flags, secrets } = resolved(cwd, "wrangler.json");
  assert.deepEqual(compatibility_flags, ["enable_request_signal"]);
  assert.deepEqual(secrets.required, ["MINE", "UPSTASH_REDIS_REST_URL", "UPSTASH_REDIS_REST_TOKEN", "WEIR_SECRET"]);
  // A .dev.vars would hide the .env from wrangler.
  assert.equal(existsSync(join(cwd, ".dev.vars")), false);
  assert.match(read(cwd, ".env"), /^MINE=1\n.*WEIR_SECRET='local-/s);
});

test("a typed project gets the names in weir.toml beside its entry, and check keeps them current", async () => {
  const cwd = scratch({ "wrangler.toml": 'main = "edge/index.ts"', "tsconfig.json": "{}" });
  mkdirSync(join(cwd, "edge"));
  writeFileSync(join(cwd, "edge/index.ts"), "");
  assert.match(await init(cwd), /Wrote edge\/weir-env\.d\.ts.*import config from "\.\.\/weir\.toml"/s);
  assert.match(read(cwd, "edge/weir-env.d.ts"), /caches: "queries" \| "pages"/);
  writeFileSync(join(cwd, "weir.toml"), "[queues.emails]");
  await succeed([...WEIR, "check"], { cwd });
  assert.match(read(cwd, "edge/weir-env.d.ts"), /queues: "emails"/);
});

test("in a subfolder, init and deploy never read the parent's config", async () => {
  const parent = scratch({ "wrangler.json": "{ not JSON" });
  const cwd = join(parent, "edge");
  mkdirSync(cwd);
  assert.match((await run([...WEIR, "deploy", "--dry-run"], { cwd })).stderr, /this folder has no wrangler config/);
  await init(cwd, "--name", "edge");
  assert.equal(resolved(cwd, "wrangler.toml").name, "edge");
  assert.match(await succeed([...WEIR, "deploy", "--dry-run"], { cwd }), /env\.DB \(edge\)/);
  assert.equal(read(parent, "wrangler.json"), "{ not JSON");
});

test("what init cannot use is named, and nothing is written", async () => {
  for (const [files, args, message] of [
    [{ "wrangler.jsonc": '{\n"name": }' }, [], /wrangler\.jsonc: line 2/],
    [{ "wrangler.toml": 'pages_build_output_dir = "dist"' }, [], /Pages project/],
    [{ "wrangler.toml": 'name = "files"' }, [], /has no "main"/],
    [{ "wrangler.toml": 'main = "a.js"' }, ["--origin", "https://example.com"], /for a new Worker/],
    [{}, ["--for", "drupal"], /--for takes one of api, laravel, nextjs, wordpress/],
    [{}, ["--origin", "ftp://example.com"], /--origin.*origin/],
  ]) {
    const cwd = scratch(files);
    const { code, stderr } = await run([...WEIR, "init", ...args], { cwd });
    assert.equal(code, 1);
    assert.match(stderr, message);
    assert.deepEqual(readdirSync(cwd), Object.keys(files));
  }
});

const PRESETS = {
  wordpress: {
    "GET /2026/01/hello/": "visitors pages views",
    "POST /wp-login.php": "login account",
    "POST /wp-login.php/x": "login account",
    "POST /xmlrpc.php": "login",
    "GET /wp-login.php": "",
    "POST /wp-admin/admin-ajax.php": "",
    "GET /wp-content/a.css": "",
    "GET /feed/": "pages",
    "GET /comments/feed/": "pages",
  },
  "Next.js": {
    "GET /": "visitors pages views",
    "POST /cart": "writes pages",
    "GET /_next/static/a.js": "",
    "POST /api/auth/callback/credentials": "login",
  },
  laravel: {
    "GET /about": "visitors pages views",
    "POST /login": "login account",
    "POST /index.php/login": "login",
    "GET /api/user": "api",
    "GET /build/app.js": "",
  },
  api: { "GET /v1/things": "caller address", "POST /login": "login account", "GET /health": "" },
};

for (const [preset, requests] of Object.entries(PRESETS)) {
  test(`init --for ${preset} limits, caches and counts the right requests`, async () => {
    const cwd = scratch();
    await init(cwd, "--for", preset, "--origin", "https://origin.example.com");
    assert.match(read(cwd, "weir.toml"), /^origin = "https:\/\/origin\.example\.com"$/m);
    for (const [request, rules] of Object.entries(requests)) {
      const output = await succeed([...WEIR, "check", "--method", ...request.split(" ")], { cwd });
      const met = [...output.matchAll(/^ +(?:limit|cache|counter) (\w+)/gm)].map(([, name]) => name);
      assert.equal(met.join(" "), rules, request);
    }
  });
}

test("check reports every error at once, and lets an application have a snapshot of its own path", async () => {
  const files = { "weir.toml": '[snapshots.report]\nurl = "/report"\n[[routes]]\npath = "/"\ncache = "nowhere"' };
  const alone = await run([...WEIR, "check"], { cwd: scratch(files) });
  assert.equal(alone.code, 1);
  assert.match(alone.stderr, /weir\.toml has 2 errors:\n +line 2: snapshots\.report.*\n +line 5: .*nowhere/);
  const cwd = scratch({ ...files, "wrangler.toml": 'main = "a.js"', "a.js": "export default weir(config, app);" });
  assert.match((await run([...WEIR, "check"], { cwd })).stderr, /^error: weir\.toml: line 5: .*nowhere/);
});

test("--version prints the package's version", async () => {
  assert.equal(await succeed([...WEIR, "--version"]), `${JSON.parse(read(packaged(), "package.json")).version}\n`);
});
