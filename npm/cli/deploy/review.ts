// Set-ups that work on a developer's machine and fail on Cloudflare.
import { isIP } from "node:net";
import type { Config } from "../../lib/config.ts";
import { cronOf, type Route, type WorkerSettings } from "../../lib/project.ts";
import { isLoopback } from "../../lib/secrets.ts";

export interface Objection {
  level: "stop" | "warn";
  problem: string;
  remedy: string;
}

const BIND_ORIGIN = 'bind that Worker as a service named ORIGIN, and remove "origin" from weir.toml';

/** `hasOrigin` says that a wrapped handler or an ORIGIN binding stands in for the config's `origin`. */
export function review(config: Config, worker: WorkerSettings, hasOrigin: boolean): Objection[] {
  const found: Objection[] = [];
  const routes = worker.routes ?? (worker.route ? [worker.route] : []);
  if (!hasOrigin)
    found.push(...(config.origin ? unreachable(config.origin, routes, worker) : noOrigin(config, routes)));
  if (!worker.triggers?.crons?.includes(cronOf(worker))) {
    found.push({
      level: "warn",
      problem: "the Worker has no cron trigger for Weir, so counts will not reach D1 and no ranking will be built",
      remedy: `add "${cronOf(worker)}" to triggers.crons in the wrangler config`,
    });
  }
  if (worker.cache?.enabled) {
    found.push({
      level: "warn",
      problem: "Workers Cache answers without running the Worker, so its hits are neither limited nor counted",
      remedy: "remove cache.enabled from the wrangler config",
    });
  }
  return found;
}

function customDomains(routes: Route[]): string[] {
  return routes.flatMap((route) => (typeof route === "object" && route.custom_domain ? [route.pattern] : []));
}

function noOrigin(config: Config, routes: Route[]): Objection[] {
  const [domain] = customDomains(routes);
  if (routes.length > 0 && !domain) return [];
  const remedy = 'to serve a site, set "origin" in weir.toml, bind a Worker as ORIGIN, or use a route in your zone';
  if (!domain) return [{ level: "warn", problem: "with no origin and no route, only the API will work", remedy }];
  const problem = `${domain} is a custom domain, which has no origin behind it, so its pages would get error 522`;
  // With no route that passes requests on, the domain may be meant for the API alone.
  const passesOn = config.routes?.some(({ ranking, snapshot }) => !ranking && !snapshot);
  return [{ level: passesOn ? "stop" : "warn", problem, remedy }];
}

function unreachable(origin: string, routes: Route[], worker: WorkerSettings): Objection[] {
  const url = new URL(origin);
  const stop = (problem: string, remedy: string): Objection[] => [
    { level: "stop", problem: `the origin ${origin} ${problem}`, remedy },
  ];
  if (isLoopback(url)) {
    const remedy = `name the site's public address, and run it locally with "weir dev --origin ${origin}"`;
    return stop("is a loopback address, which Cloudflare cannot reach", remedy);
  }
  if (isIP(url.hostname.replace(/^\[|\]$/g, ""))) {
    const remedy = "give the server a host name in DNS, such as origin.example.com, and use that";
    return stop("is a bare IP address, which a Worker cannot fetch", remedy);
  }
  if (customDomains(routes).some((domain) => domain.toLowerCase() === url.hostname)) {
    return stop("is this Worker's own custom domain", "name the host that really serves the site");
  }
  if (!url.hostname.endsWith(".workers.dev") || worker.compatibility_flags?.includes("global_fetch_strictly_public")) {
    return [];
  }
  // A Worker with no route is reached on workers.dev, most likely on the same subdomain as its origin.
  return stop(
    "is a Worker, and one Worker cannot fetch another on the same workers.dev subdomain (error 1042)",
    `${BIND_ORIGIN}; or add the compatibility flag global_fetch_strictly_public`,
  ).map((objection) => ({ ...objection, level: routes.length > 0 ? "warn" : "stop" }));
}
