// Workers in the real runtime, through Miniflare.
import { readdirSync, readFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import { build, type Plugin } from "esbuild";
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
    external: ["cloudflare:*", "node:*"],
    loader: { ".html": "text" },
    plugins: [separateWasm],
  });
  return [{ type: "ESModule", path: "main.js", contents: outputFiles[0]?.text ?? "" }, ...wasm];
}

/** The built Weir. A wrapper is a module whose default export turns Weir's handlers into others. */
export function bundleWeir(config: string, ...wrappers: string[]): Promise<Module[]> {
  return bundle(`
    ${wrappers.map((wrapper, index) => `import wrap${index} from ${JSON.stringify(wrapper)};`).join("")}
    import { weir } from "./src/runtime/worker.js";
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

  /** Applies migrations/ and records them, as `wrangler d1 migrations apply` does. */
  async migrate(): Promise<void> {
    const database = await this.database();
    const { unstable_splitSqlQuery: split } = await import("wrangler");
    const statements = [
      `CREATE TABLE d1_migrations (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE,
        applied_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP NOT NULL)`,
    ];
    const files = readdirSync(packaged("migrations")).filter((file) => file.endsWith(".sql"));
    for (const file of files.sort()) {
      statements.push(...split(readFileSync(packaged("migrations", file), "utf8")));
      statements.push(`INSERT INTO d1_migrations (name) VALUES ('${file}')`);
    }
    await database.batch(statements.map((sql) => database.prepare(sql)));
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

  #settings({ workers, onLog, inspector }: WorkerdOptions): ConstructorParameters<typeof Miniflare>[0] {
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
        serviceBindings: services,
        d1Databases: { DB: "weir" },
        unsafeDirectSockets: [{ host: "127.0.0.1" }],
      })),
    });
  }
}
