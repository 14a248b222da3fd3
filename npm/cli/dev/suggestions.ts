// Things to try, each drawn from the config, so that none names a route or rule that is not there.
import type { Config, RouteConfig } from "../../lib/config.ts";

/** A shell loop longer than this is no pleasure to watch. */
const MOST_REQUESTS = 20;

export interface Session {
  url: string;
  apiKey?: string;
  adminKey?: string;
  /** A value for path parameters that the origin has a page for. */
  sample?: string;
}

export function suggestions(config: Config, { url, apiKey, adminKey, sample = "1" }: Session): string[] {
  const { routes = [], limits = {} } = config;
  const address = ({ path }: RouteConfig) => url + path.replace(/\/?\{\*[^}]*\}/, "/").replace(/\{[^}]*\}/g, sample);
  const method = ({ methods = [] }: RouteConfig) => methods[0]?.toUpperCase() ?? "GET";
  const curl = (route: RouteConfig) => `${method(route) === "GET" ? "" : `-X ${method(route)} `}${address(route)}`;
  const allowance = (route: RouteConfig) =>
    Math.min(...(route.limits ?? []).map(({ name }) => Number(limits[name]?.burst ?? limits[name]?.limit)));
  const found: string[] = [];

  const pages = routes.filter((route) => route.cache && method(route) === "GET");
  const page = pages.find(({ count }) => count) ?? pages[0];
  if (page) found.push(`Ask for a page twice, and read its Cache-Status:\n  curl -i ${address(page)}`);

  const [tightest] = routes.filter(({ limits }) => limits?.length).sort((a, b) => allowance(a) - allowance(b));
  const [anyLimit] = Object.keys(limits);
  if (tightest && allowance(tightest) < MOST_REQUESTS) {
    const once = `curl -so /dev/null -w "%{http_code} " ${curl(tightest)}`;
    found.push(`Meet a limit:\n  for i in $(seq ${allowance(tightest) + 1}); do ${once}; done`);
  } else if (tightest) {
    found.push(`Read what is left of a limit, in the RateLimit header:\n  curl -i ${curl(tightest)}`);
  } else if (anyLimit) {
    const call = `${url}/_weir/v1/limits/${anyLimit} -d '{"key": "user-7"}'`;
    found.push(`Check a limit:\n  curl -H "Authorization: Bearer ${apiKey}" ${call}`);
  }

  const ranking = routes.find((route) => route.ranking);
  if (ranking) {
    const cron = `curl -X POST -H "Authorization: Bearer ${adminKey}" ${url}/_weir/v1/cron`;
    found.push(`Run cron now, and read a ranking:\n  ${cron}\n  curl ${address(ranking)}`);
  }
  return [...found, `Open the dashboard, and enter the admin key:\n  ${url}/_weir/`];
}
