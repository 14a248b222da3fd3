// Workers in the real runtime, through Miniflare.
import { readdirSync, readFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import { build, type Plugin, transform } from "esbuild";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";
import { packaged } from "../lib/paths.ts";
import { scratch } from "../lib/scratch.ts";
import { wranglerSettings } from "../lib/wrangler.ts";

export interface Module {
  type: "ESModule" | "CompiledWasm";
  path: string;
  contents: string | Buffer;
}

export interface WorkerOptions {
  name: string;
  modules: Module[];
  bindings?: Record<string, string>;
  /** Binding name to the name of another of these Workers, or to a network. */
  services?: Record<string, string | { name: string; entrypoint?: string } | { network: { allow: string[] } }>;
}

export interface WorkerdOptions {
  workers: WorkerOptions[];
  onLog?: (entry: { level: string; message: string }) => void;
  inspector?: boolean;
  /** All the Workers share one Cache API, as in one data centre. With "none" it stores nothing. */
  cache?: "shared" | "none";
}

/** Bundles a main module, whose imports are relative to the project's root. */
export async function bundle(source: string): Promise<Module[]> {
  const wasm: Module[] = [];
  const separateWasm: Plugin = {
    name: "wasm",
    setup(bundler) {
      bundler.onResolve({ filter: /\.wasm$/ }, ({ resolveDir, path }) => {
        wasm.push({ type: "CompiledWasm", path: basename(path), contents: readFileSync(resolve(resolveDir, path)) });
        return { path: `./${basename(path)}`, external: true };
      });
    },
  };
  const { outputFiles } = await build({
    stdin: { contents: source, resolveDir: packaged() },
    bundle: true,
    write: false,
    format: "esm",
    conditions: ["workerd", "worker"],
    external: ["cloudflare:*", "node:*", "./reloadable.js"],
    loader: { ".html": "text" },
    plugins: [separateWasm],
  });
  return [{ type: "ESModule", path: "main.js", contents: outputFiles[0]?.text ?? "" }, ...wasm];
}

/** The built Weir. A wrapper is a module whose default export turns Weir's handlers into others. */
export function bundleWeir(config: string, ...wrappers: string[]): Promise<Module[]> {
  return bundleWrapped(`import { weir } from "./src/runtime/worker.js";`, config, wrappers);
}

/** Like `bundleWeir`, but Weir starts afresh after every so many invocations. The wrappers live on. */
export async function bundleShortLivedWeir(
  config: string,
  invocations: number,
  ...wrappers: string[]
): Promise<Module[]> {
  const shortLived = `
    import load from "./reloadable.js";
    let current, served = 0;
    function next() {
      if (served++ % ${invocations} === 0) current = load();
      return current;
    }
    const weir = () => ({ fetch: (...call) => next().fetch(...call), scheduled: (...call) => next().scheduled(...call) });`;
  return [...(await bundleWrapped(shortLived, config, wrappers)), ...(await reloadable(await bundleWeir(config)))];
}

/**
 * Turns a bundle into the module "./reloadable.js", whose default export runs the bundle afresh and gives its
 * handlers. Each call has new variables and a new Wasm instance, as a new isolate would, at a fraction of the cost.
 */
export async function reloadable([main, ...assets]: Module[]): Promise<Module[]> {
  const { code } = await transform(String(main?.contents), { format: "cjs" });
  const imports = [...new Set(code.match(/(?<=\brequire\()"(\.\/|cloudflare:|node:)[^"]+"/g))];
  const contents = `
    ${imports.map((path, index) => `import * as import${index} from ${path};`).join("\n")}
    const imported = { ${imports.map((path, index) => `${path}: { __esModule: true, ...import${index} }`)} };
    function run(module, require) { ${code}\n return module.exports.default; }
    export default () => run({}, (path) => imported[path]);`;
  return [{ type: "ESModule", path: "reloadable.js", contents }, ...assets];
}

/** `source` defines `weir`, a function from a config to handlers. */
export function bundleWrapped(source: string, config: string, wrappers: string[]): Promise<Module[]> {
  return bundle(`
    ${wrappers.map((wrapper, index) => `import wrap${index} from ${JSON.stringify(wrapper)};`).join("")}
    ${source}
    const config = ${JSON.stringify(config)};
    const wrappers = [${wrappers.map((_, index) => `wrap${index}`)}];
    export default wrappers.reduce((handlers, wrap) => wrap(handlers, config), weir(config));`);
}

/** One workerd process. Each Worker is an isolate with a port of its own, and all have one D1 as `DB`. */
export class Workerd {
  readonly miniflare: Miniflare;
  readonly #folder = scratch();
  #urls = new Map<string, string>();

  static async start(options: WorkerdOptions): Promise<Workerd> {
    const workerd = new Workerd(options);
    await workerd.#findUrls(options).catch(async (error) => {
      await workerd.stop().catch(() => {});
      throw error;
    });
    return workerd;
  }

  private constructor(options: WorkerdOptions) {
    this.miniflare = new Miniflare(this.#settings(options));
  }

  url(name: string): string {
    const url = this.#urls.get(name);
    if (!url) throw new Error(`no Worker is named "${name}"`);
    return url;
  }

  /** A handle on D1, good until the next restart. */
  database(): ReturnType<Miniflare["getD1Database"]> {
    return this.miniflare.getD1Database("DB");
  }

  /** Applies the migrations that D1 lacks, or those among the first `count`, as `wrangler d1 migrations apply` does. */
  async migrate(count?: number): Promise<void> {
    const database = await this.database();
    const { unstable_splitSqlQuery: split } = await import("wrangler");
    const [, applied] = await database.batch([
      database.prepare(`CREATE TABLE IF NOT EXISTS d1_migrations (id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT UNIQUE, applied_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP NOT NULL)`),
      database.prepare("SELECT name FROM d1_migrations"),
    ]);
    const statements: string[] = [];
    const files = readdirSync(packaged("migrations")).filter((file) => file.endsWith(".sql"));
    for (const file of files.sort().slice(applied?.results.length, count)) {
      statements.push(...split(readFileSync(packaged("migrations", file), "utf8")));
      statements.push(`INSERT INTO d1_migrations (name) VALUES ('${file}')`);
    }
    if (statements.length > 0) await database.batch(statements.map((sql) => database.prepare(sql)));
  }

  /** Fires the cron trigger. The outcome is "ok" or "exception". */
  async cron(name: string): Promise<string> {
    const worker = await this.miniflare.getWorker(name);
    return (await worker.scheduled({ cron: "* * * * *" })).outcome;
  }

  /** Kills the process, and all that its isolates held or were doing. D1 survives. */
  async restart(options: WorkerdOptions): Promise<void> {
    await this.miniflare.setOptions(this.#settings(options));
    await this.#findUrls(options);
  }

  async stop(): Promise<void> {
    await this.miniflare.dispose();
  }

  async #findUrls({ workers }: WorkerdOptions): Promise<void> {
    for (const { name } of workers) this.#urls.set(name, (await this.miniflare.unsafeGetDirectURL(name)).origin);
  }

  #settings({ workers, onLog, inspector, cache }: WorkerdOptions): ConstructorParameters<typeof Miniflare>[0] {
    const compatibilityDate = String(wranglerSettings().compatibility_date);
    return convertV4MiniflareOptions({
      cf: false,
      host: "127.0.0.1",
      inspectorPort: inspector ? 0 : undefined,
      resourcePersistencePath: this.#folder,
      handleStructuredLogs: onLog,
      workers: workers.map(({ services, ...worker }) => ({
        ...worker,
        compatibilityDate,
        cacheAPI: cache !== "none",
        serviceBindings: services,
        d1Databases: { DB: "weir" },
        unsafeDirectSockets: [{ host: "127.0.0.1" }],
      })),
    });
  }
}
