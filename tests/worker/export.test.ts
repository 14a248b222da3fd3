import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { parse } from "csv-parse/sync";
import { stringify } from "csv-stringify/sync";
import { checkTotals } from "../../npm/cli/export/check.ts";
import { pageKey } from "../../npm/cli/export/merge.ts";
import { readTotals } from "../../npm/cli/export/read.ts";
import { writeTotals } from "../../npm/cli/export/write.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { run, WEIR } from "./support/command.ts";
import { ADMIN_KEY, eventually, startWeir } from "./support/weir.ts";

const AWKWARD_KEYS = [
  ...["/about", "café", "007", "1e5", "2026-01-02", "MAR1", "true", "12%", "=1+1", "-5", "@a", "+a", "#N/A"],
  ...[
    "'quoted",
    `"quoted"`,
    "Total",
    "a,b",
    "a;=1",
    "a\tb",
    " a",
    "a ",
    "a\r\nb",
    "a\0b",
    "key",
    "\ufeffa",
    "日本語",
    "🌊",
  ],
];
const TOTALS = AWKWARD_KEYS.map((key, index) => ({ key, total: [0, -3, 123456789012, 2 ** 53][index] ?? index }));

const save = (contents) => join(scratch({ file: contents }), "file");
const written = (totals, format) => text(writeTotals([totals], format));
const read = (contents) => Array.fromAsync(readTotals(save(contents)), ({ line, ...row }) => row);

function weirCommand(args, files = {}) {
  const cwd = scratch(files);
  return run([...WEIR, ...args], { cwd, env: { ...process.env, WEIR_ADMIN_KEY: ADMIN_KEY } });
}

test("any keys and totals come back as they were written", async () => {
  let state = 1;
  const draw = (count) => {
    state = (state * 48271) % 2147483647;
    return state % count;
  };
  const characters = [..."'\",;|\t\r\n =+-0a/\\é\u00a0\u2028\ufeff"];
  const random = Array.from({ length: 3000 }, () => ({
    key: Array.from({ length: 1 + draw(5) }, () => characters[draw(characters.length)]).join(""),
    total: (draw(2000) - 1000) * 10 ** draw(13),
    ...(draw(4) === 0 && { private: true }),
  }));
  for (const format of ["csv", "jsonl"]) {
    for (const totals of [TOTALS, random, []]) assert.deepEqual(await read(await written(totals, format)), totals);
  }
});

test("in CSV, only paths and plain words go without an apostrophe", async () => {
  const [, ...rows] = parse(await written(TOTALS, "csv"), { bom: true });
  const bare = rows.map(([key]) => key).filter((key) => !key.startsWith("'"));
  assert.deepEqual(bare, ["/about", "café", "a,b", "key", "日本語"]);
  assert.deepEqual(rows.slice(1, 3), [
    ["café", "-3", ""],
    ["'007", "'123456789012", ""],
  ]);
});

test("an export reads the same after a spreadsheet has saved it in its own way", async () => {
  const rows = parse(await written(TOTALS, "csv"), { bom: true });
  for (const options of [{ delimiter: ";" }, { delimiter: "\t", record_delimiter: "mac" }, { quoted: true }]) {
    assert.deepEqual(await read(stringify(rows, options)), TOTALS);
  }
});

test("files read the same however they were typed", async () => {
  for (const contents of [
    "Key, Total\n007, 5\n\n/b, -2",
    "sep=;\r\ntotal;note;key;\r\n5,00;x;007;\r\n;;;\r\n-2;;/b;\r\n",
    "Views by page\n\nkey,value\n007,+5\r\n/b,-2.0\n",
    '\ufeff{"key": "007", "total": 5}\r\n\r\n{"Value": "-2", "Key": "/b", "note": 1}',
  ]) {
    const totals = [
      { key: "007", total: 5 },
      { key: "/b", total: -2 },
    ];
    assert.deepEqual(await read(contents), totals, contents);
  }
});

test("a file that cannot be read for certain is refused, with the line and the cause", async () => {
  for (const [contents, message] of [
    ["/a,5", /has no header/],
    ["key,total,value\n/a,5,6", /:1: the header must have one key column and one total column/],
    ['key,total\n/a,"1,234"', /:2: the total "1,234" is not a whole number/],
    ["key;total\n/a;1.000", /:2: the total "1.000" is not a whole number/],
    ["key,total\n/a,1,234", /:2: the row has more cells than the header/],
    ["key,total,private\n/a,1,234", /:2: "private" must be yes, no or empty, not "234"/],
    ["key,total\n/a,1.23457E+11", /:2: .* was rounded by a spreadsheet/],
    ["key,total\n/a", /:2: the total "" is not/],
    ["key,total\n/a,5\nTotal,5", /:3: this looks like a row of sums/],
    ["key,total\n,5", /:2: the key is empty/],
    [`key,total\n${"é".repeat(257)},5`, /:2: the key is over 512 bytes/],
    ['key,total\n"/a,5\n/b,6', /Quote Not Closed/],
    ["key,total\n/a,5\n/b,6\n'/a,7", /:4: the key "\/a" is also on line 2/],
    [Buffer.from("key,total\ncafé,5", "latin1"), /is not UTF-8 text/],
    ['{"key": "/a", "total": 9007199254740993}', /:1: the total 9007199254740993 is beyond/],
    ['{"key": "/a", "total": 5}\n{"key": "/b"', /:2: not a JSON object/],
    ['{"key": "/a"}', /:1: the line needs one "total"/],
  ]) {
    await assert.rejects(
      checkTotals(save(contents), () => {}),
      message,
    );
  }
});

test("a page's key is decoded, in NFC, and has no trailing slash", () => {
  const keys = ["/caf%c3%a9/", "/cafe%CC%81", "/", "/About/", "/%e9t%E9", "100%", "/a%2fb%2520"];
  assert.deepEqual(
    keys.map((key) => pageKey(key)),
    ["/café", "/café", "/", "/About", "/%E9t%E9", "100%", "/a%2Fb%2520"],
  );
  assert.equal(pageKey("/CAF%C3%89", true), "/café");
});

test("import", async (t) => {
  const weir = await startWeir({ config: "[counters.views]\n[counters.pages]\n[counters.restored]" }, t);
  const totalsOf = async (counter, keys) => {
    const query = new URLSearchParams(keys.map((key) => ["key", key]));
    const { values } = (await weir.api("GET", `/counters/${counter}?${query}`)).body;
    return keys.map((key) => values[key]);
  };
  const importFile = (counter, file, ...options) =>
    weirCommand(["import", weir.url(), counter, "file", ...options], { file });
  const filler = Array.from({ length: 2100 }, (_, total) => ({ key: `/filler/${total}`, total }));

  await t.test("changes nothing if any line is wrong, or in a dry run", async () => {
    const bad = await importFile("views", `${await written(filler, "csv")}/last,many`);
    assert.deepEqual([bad.code, /file:2102: the total "many"/.test(bad.stderr)], [1, true]);
    assert.equal((await importFile("views", "key,total\n/filler/1,5", "--dry-run")).stdout, 'set "/filler/1" to 5\n');
    assert.deepEqual(await totalsOf("views", ["/filler/1"]), [0]);
  });

  await t.test("sets every total, through a passing fault", async () => {
    weir.redis.fail("5xx", { times: 2 });
    const { code, stderr } = await importFile("views", await written([...filler, ...TOTALS], "csv"));
    assert.deepEqual([code, /Imported 2,127 of 2,127 keys\n$/.test(stderr)], [0, true], stderr);
    const expected = [2099, ...TOTALS.map(({ total }) => total)];
    assert.deepEqual(await totalsOf("views", ["/filler/2099", ...AWKWARD_KEYS]), expected);
  });

  await t.test("keeps a private key private, also in a merge", async () => {
    const file = "\ufeffkey,total,private\r\n/Draft,3,yes\r\n/about,5,\r\n";
    await importFile("restored", file);
    await importFile("restored", file, "--merge-pages", "--lower-case");
    assert.equal((await weirCommand(["export", weir.url(), "restored"])).stdout, file);
  });

  await t.test("names a counter that does not exist", async () => {
    assert.match((await importFile("nothing", "key,total\n/a,1")).stderr, /answered 404: .*nothing/);
  });

  await t.test("--merge-pages sums old spellings into the new one, once, and keeps later views", async () => {
    const file = "key,total\n/caf%C3%A9,5\n/caf%c3%a9/,7\n/café,1\n/About/,2\n/other,3";
    await importFile("pages", file);
    await weir.api("POST", "/counters/pages", { key: "/café", by: 100 });
    const keys = ["/café", "/About", "/other", "/caf%C3%A9", "/caf%c3%a9/", "/About/"];
    for (const _ of ["first", "again"]) {
      assert.match((await importFile("pages", file, "--merge-pages")).stderr, /Merged 3 of 5 keys/);
      assert.deepEqual(await totalsOf("pages", keys), [113, 2, 3, 0, 0, 0]);
    }
    const { points } = (await weir.api("GET", "/counters/pages/series?key=/caf%C3%A9")).body;
    assert.equal(
      points.reduce((sum, { value }) => sum + value, 0),
      100,
    );
  });
});

test("export", async (t) => {
  const config = `[counters.views]\n[counters.copy]\n[counters.pages]
[[routes]]\npath = "/{*rest}"\ncount = { counter = "pages" }`;
  const weir = await startWeir({ config }, t);
  const byKey = (totals) => new Map(totals.map(({ key, total }) => [key, total]));
  const exported = (counter, ...options) => weirCommand(["export", weir.url(), counter, ...options]);
  const totalsOf = async (counter, ...options) => byKey(await read((await exported(counter, ...options)).stdout));
  const filler = Array.from({ length: 2100 }, (_, n) => ({ key: `/filler/${n}`, total: n + 1 }));
  const totals = [...TOTALS.filter(({ total }) => total !== 0), ...filler];
  await weirCommand(["import", weir.url(), "views", "file"], { file: await written(totals, "jsonl") });

  await t.test("gives every total, and imports to the same totals", async () => {
    for (const name of ["views.csv", "views.jsonl"]) {
      const file = join(scratch(), name);
      assert.match((await exported("views", "--out", file)).stderr, /Exported 2,126 keys of "views"\n$/);
      assert.equal(readFileSync(file, "utf8").startsWith("{"), name.endsWith("jsonl"));
      assert.equal((await weirCommand(["import", weir.url(), "copy", file])).code, 0);
      assert.deepEqual(await totalsOf("copy"), byKey(totals));
    }
  });

  await t.test("--changed-since leaves out what did not change", async () => {
    const since = (ms) => totalsOf("views", "--changed-since", new Date(Date.now() + ms).toISOString());
    assert.equal((await since(-3_600_000)).size, totals.length);
    assert.equal((await since(7_200_000)).size, 0);
  });

  await t.test("a failure leaves an earlier file as it was", async () => {
    const folder = scratch({ "views.csv": "earlier" });
    const { code, stderr } = await exported("nothing", "--out", join(folder, "views.csv"));
    assert.deepEqual([code, /answered 404/.test(stderr)], [1, true]);
    assert.deepEqual(
      [readdirSync(folder), readFileSync(join(folder, "views.csv"), "utf8")],
      [["views.csv"], "earlier"],
    );
  });

  await t.test("--merge-pages spells a key as the gateway does", async () => {
    const paths = ["/caf%c3%a9/", "/nai%CC%88ve", "/About/", "/%e9t%E9", "/a%20b", "/a%2Fb", "/100%25", "/a%2520c"];
    for (const path of paths) await (await weir.fetch(path, { headers: { "user-agent": "curl/8" } })).text();
    const counted = await eventually(async () => {
      await weir.cron();
      const found = await totalsOf("pages");
      return found.size === paths.length && [...found.keys()];
    }, 30_000);
    assert.deepEqual(counted.toSorted(), paths.map((path) => pageKey(path)).sort());
    const movedAgain = counted.filter((key) => pageKey(key) !== key);
    assert.deepEqual(movedAgain, [], "a key in the new spelling must stay where it is");
  });
});
