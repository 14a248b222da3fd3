// An application wrapped by Weir, in workerd, over a real Redis and D1.
import { localBindings } from "../../../npm/local/bindings.ts";
import { Front } from "../../../npm/local/front/index.ts";
import { bundle, Workerd, type WorkerOptions } from "../../../npm/local/workerd.ts";

export interface AppOptions {
  config: string;
  /** The entry module, which finds `weir`, `client` and `config` in scope. Imports are from the project's root. */
  source: string;
  bindings?: Record<string, string>;
  /** More Workers in the same process. The application is named "app". */
  workers?: WorkerOptions[];
}

export async function startApp({ config, source, bindings, workers = [] }: AppOptions) {
  const modules = await bundle(`
    import { client, weir } from "./src/runtime/worker.js";
    export { WeirEntrypoint } from "./src/runtime/worker.js";
    const config = ${JSON.stringify(config)};
    ${source}`);
  const redis = await Front.start();
  const app = { name: "app", modules, bindings: { ...localBindings(redis), ...bindings } };
  const logs: string[] = [];
  const workerd = await Workerd.start({ workers: [app, ...workers], onLog: ({ message }) => logs.push(message) }).catch(
    async (error) => {
      await redis.stop();
      throw error;
    },
  );
  await workerd.migrate();
  const url = workerd.url("app");
  return {
    url,
    redis,
    workerd,
    logs,
    /** A visitor's request. */
    fetch: (path: string, init: RequestInit = {}) =>
      fetch(url + path, { ...init, headers: { "cf-connecting-ip": "192.0.2.1", ...init.headers } }),
    stop: () => workerd.stop().finally(() => redis.stop()),
  };
}
