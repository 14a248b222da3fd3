// The manual's links, configs and commands, held against the real ones.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Ajv } from "ajv";
import { Ajv2020 } from "ajv/dist/2020.js";
import { parse } from "smol-toml";
import openapi from "../../docs/openapi.json" with { type: "json" };
import configSchema from "../../docs/weir.schema.json" with { type: "json" };
import wranglerSchema from "../../node_modules/wrangler/config-schema.json" with { type: "json" };
import { checkConfig } from "../../npm/lib/config.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { askWrangler } from "../../npm/lib/wrangler.ts";
import manifest from "../../package.json" with { type: "json" };
import { run, succeed, WEIR } from "./support/command.ts";
import { blocks, commandsIn, PAGES, prose, samples } from "./support/manual.ts";
import { API_KEY, startWeir } from "./support/weir.ts";

/** Checks every item, so that one run names all the faults. */
async function assertEach(items, check) {
  assert.ok(items.length > 0);
  const faults = [];
  for (const item of items) {
    try {
      await check(item);
    } catch (error) {
      faults.push(`${JSON.stringify(item)}: ${error.message}`);
    }
  }
  assert.deepEqual(faults, []);
}

/** As GitHub makes them. */
function anchorsOf(page) {
  const headings = [...prose(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) => heading.toLowerCase());
  return headings.map((heading) => heading.replace(/[^\p{L}\p{N}_ -]/gu, "").replaceAll(" ", "-"));
}

const links = PAGES.flatMap((page) =>
  [...prose(page).matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g)].map(([, path, anchor]) => ({
    page,
    file: path ? join(dirname(page), path) : page,
    anchor,
  })),
);

test("every link and anchor within the project resolves", () =>
  assertEach(links, ({ file, anchor }) => {
    assert.ok(existsSync(file), "no such file");
    assert.ok(!anchor || anchorsOf(file).includes(anchor), "no such heading");
  }));

test("another page links to every page", () =>
  assertEach(PAGES, (page) => {
    assert.ok(page === "README.md" || links.some((link) => link.file === page && link.page !== page));
  }));

test("every TOML sample is a valid config, for the Worker and for an editor", async () => {
  const ajv = new Ajv({ strict: false, validateFormats: false });
  const [fitsWeir, fitsWrangler] = [ajv.compile(configSchema), ajv.compile(wranglerSchema)];
  const configs = PAGES.flatMap((page) => samples(page, "toml").map((text) => ({ page, text })));
  await assertEach([...configs, { page: "weir.toml", text: readFileSync("weir.toml", "utf8") }], async ({ text }) => {
    const fits = text.startsWith("# wrangler.toml\n") ? fitsWrangler : fitsWeir;
    assert.ok(fits(parse(text)), ajv.errorsText(fits.errors));
    if (fits === fitsWeir) await checkConfig("the sample", text, !parse(text).origin);
  });
  for (const text of ["[limts.a]", "[limits.a]\nlimt = 1", '[caches.a]\non_outage = "deny"', "[redis]\ntimeout = 5"]) {
    assert.equal(fitsWeir(parse(text)), false, text);
  }
  assert.equal(fitsWrangler(parse('[placment]\nregion = "aws:us-east-1"')), false);
});

/** The programs that a script would start, with their arguments. Bash reads it, but can find none to run. */
async function programsIn(script) {
  const prelude = `PATH=/nowhere; exec 3>&1 >/dev/null; cd() { :; }
    command_not_found_handle() { local IFS=$'\\x1f'; printf '%s\\0' "$*" >&3; }\n`;
  const { stdout, stderr } = await run(["bash", "-c", prelude + script], {
    cwd: scratch(),
    env: { PATH: process.env.PATH },
  });
  assert.doesNotMatch(stderr, /syntax error|unexpected/, script);
  return stdout.split("\0").map((line) => line.split("\x1f"));
}

const scripts = PAGES.flatMap((page) => {
  const typed = samples(page, "console").flatMap(commandsIn);
  return { page, script: [...samples(page, "sh"), ...typed.map(({ command }) => command)].join("\n") };
}).filter(({ page }) => !page.startsWith("docs/internals/"));
const commands = [];
for (const { page, script } of scripts) for (const words of await programsIn(script)) commands.push({ page, words });

const commandsOf = (...start) => commands.filter(({ words }) => start.every((word, at) => words[at] === word));

function assertOptionsIn(help, words) {
  const own = words.includes("--") ? words.slice(0, words.indexOf("--")) : words;
  for (const word of own) if (word.startsWith("--")) assert.match(help, new RegExp(`${word}(?![\\w-])`));
}

test("every weir command and option exists", async () => {
  const usages = (await succeed([...WEIR, "--help"])).split("\n");
  await assertEach(commandsOf("npx", "weir"), async ({ words: [, , name, ...rest] }) => {
    if (name.startsWith("--")) return succeed([...WEIR, name]);
    const usage = usages.find((line) => line.startsWith(`weir ${name} `));
    assert.ok(usage, "no such command");
    assertOptionsIn(usage, rest);
  });
});

test("every wrangler command and option exists", () =>
  assertEach(commandsOf("npx", "wrangler"), async ({ words: [, , ...rest] }) => {
    const name = /^[a-z\d]+( [a-z]+)*/.exec(rest.join(" "))[0];
    const help = await askWrangler([...name.split(" "), "--help"]);
    assert.ok(help.includes(`wrangler ${name}`), "no such command");
    assertOptionsIn(help, rest);
  }));

test("every script and tarball that the manual names exists", async () => {
  const named = (pattern) =>
    PAGES.flatMap((page) => [...readFileSync(page, "utf8").matchAll(pattern)].map(([name]) => ({ page, name })));
  await assertEach(named(/\bscripts\/[\w./-]*\w/g), ({ name }) => assert.ok(existsSync(name)));
  await assertEach(named(/weir-[\d.]+tgz/g), ({ name }) => assert.equal(name, `weir-${manifest.version}.tgz`));
});

test("every curl to the API is a call that it takes", () => {
  const ajv = new Ajv2020({ strict: false, validateFormats: false });
  const calls = commandsOf("curl").filter(({ words }) => words.join().includes("/_weir/v1/"));
  return assertEach(calls, ({ words }) => {
    const option = (name) => (words.includes(name) ? words[words.indexOf(name) + 1] : undefined);
    const [path, query] = /\/_weir\/v1(\S*)/.exec(words.join(" "))[1].split("?");
    const method = option("-X") ?? (option("-d") ? "POST" : "GET");
    const pattern = Object.keys(openapi.paths).find((known) => path.match(`^${known.replace("{name}", "[^/]+")}$`));
    const {
      parameters = [],
      requestBody,
      security,
    } = openapi.paths[pattern]?.[method.toLowerCase()] ?? assert.fail("no such call");

    const known = parameters.map(({ name }) => name);
    for (const name of new URLSearchParams(query).keys()) assert.ok(known.includes(name), `no parameter ${name}`);
    const needsKey = security.length > 0 && security.every((way) => Object.keys(way).length > 0);
    assert.ok(!needsKey || option("-H")?.startsWith("Authorization: Bearer"), "it needs a key");
    if (!requestBody) return;
    const schema = { ...requestBody.content["application/json"].schema, components: openapi.components };
    assert.ok(ajv.validate(schema, JSON.parse(option("-d"))), ajv.errorsText());
  });
});

test("the site guide's PHP and nginx lines fit what Weir sends and takes", async (t) => {
  const [wpConfig, plugin, ...laravel] = samples("docs/guides/site.md", "php");
  const php = (code, input) => succeed(["php", "-r", code.replace("<?php", ""), "--", JSON.stringify(input ?? null)]);
  const bindings = { WEIR_ORIGIN_SECRET: "YOUR-ORIGIN-SECRET" };
  const weir = await startWeir({ config: 'redis.timeout = "10s"\ncaches.pages = {}', bindings }, t);
  await weir.fetch("/");
  const headers = Object.entries(weir.origin.requests[0].headers);
  const server = Object.fromEntries(
    headers.map(([name, value]) => [`HTTP_${name.replaceAll("-", "_").toUpperCase()}`, value]),
  );

  const host = await php(`$_SERVER = json_decode($argv[1], true); ${wpConfig} echo $_SERVER['HTTP_HOST'];`, server);
  assert.equal(host, new URL(weir.url()).host);
  const [, variable, secret] = /^if \(\$(\w+) != "(.+)"\)/.exec(samples("docs/guides/site.md", "nginx")[0]);
  assert.equal(server[variable.toUpperCase()], secret);

  const wordpress = `function home_url($path) { return $path; }
    function wp_remote_post(...$call) { echo json_encode($call), "\n"; }
    function add_action($hook, $run) { $run('publish', 'draft'); }`;
  const [path, call] = JSON.parse((await php(wordpress + plugin.replace("YOUR-API-KEY", API_KEY))).split("\n")[0]);
  assert.equal((await weir.fetch(path, { method: "POST", ...call })).status, 200);

  // Laravel is not installed, so its lines are only parsed.
  for (const code of laravel) await php(`function parsed() { ${code.replace(/^->/, "$app->")}; }`);
});

// The file in tests/worker/ that runs or type-checks each other kind of sample. The tests above take the rest.
const CHECKED_IN = {
  "docs/guides/from-upstash.md ts": "frameworks.test.ts",
  "docs/guides/jobs.md js": "queue-guide.test.ts",
  "docs/guides/site.md js": "nextjs.test.ts",
  "docs/guides/site.md nginx": "docs.test.ts",
  "docs/guides/site.md php": "docs.test.ts",
  "docs/guides/views.md html": "dev-guides.test.ts",
  "docs/guides/worker.md ts": "frameworks.test.ts",
};

test("the README and the guides have no sample that no test checks", () => {
  const kinds = PAGES.filter((page) => /^README|\/guides\//.test(page)).flatMap((page) =>
    blocks(page).flatMap(({ language }) => (["toml", "sh", "console"].includes(language) ? [] : `${page} ${language}`)),
  );
  assert.deepEqual(new Set(kinds), new Set(Object.keys(CHECKED_IN)));
  for (const file of Object.values(CHECKED_IN)) assert.ok(existsSync(`tests/worker/${file}`), file);
});
