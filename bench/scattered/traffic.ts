// The scattered workload's site and its visitors.
import { hash } from "node:crypto";
import { readAccessLog, type Visit } from "../../npm/lib/access-log.ts";
import { BROWSER, gatewayConfig, skewed } from "../inputs.ts";

const PAGE_BYTES = 30 * 1024;
const HIT_RATIO = 0.66;
const FEWEST_VISITS = 600;
export const MOST_VISITS = 5000;

/** No page expires during a run, so the hit ratio is the log's own share of repeats. */
export const EXACT = gatewayConfig({ cache: 'ttl = "7d"' });
export const RELAXED = gatewayConfig({ limit: "exact = false", cache: 'ttl = "7d"\nmemory = "30s"' });

/** Twenty requests a minute. A visitor asks for about five pages, and both visitors and pages vary in popularity. */
function madeUpLog(seed: number): Pick<Visit, "time" | "ip" | "target">[] {
  let session = 0;
  return Array.from({ length: MOST_VISITS }, (_, line) => {
    if (skewed(`${seed} leaves ${line}`, 31) === 0) session += 1;
    const client = skewed(`${seed} client ${session}`, 60_000);
    return {
      time: Date.UTC(2026, 0, 5, 12) + 3000 * line,
      ip: `198.18.${client >> 8}.${client & 255}`,
      target: `/posts/${skewed(`${seed} page ${line}`, 1200)}`,
    };
  });
}

/** Only a log's times, addresses and URLs are used: each line becomes a browser's GET of a page that exists. */
export async function readVisits(log: string | undefined, seed: number): Promise<Visit[]> {
  const lines = log ? (await readAccessLog([log])).visits.slice(0, MOST_VISITS) : madeUpLog(seed);
  const page = { host: "", method: "GET", status: 200, bytes: PAGE_BYTES, agent: BROWSER };
  return lines.map(({ time, ip, target }) => ({ ...page, time, ip, target }));
}

/** A log's hit ratio rises as it goes on, so this cuts it where two thirds of its requests are repeats. */
export function untilTwoThirdsHit(visits: Visit[]): Visit[] {
  const seen = new Set<string>();
  const last = visits.findIndex(
    ({ target }, index) => seen.add(target).size <= (index + 1) * (1 - HIT_RATIO) && index + 1 >= FEWEST_VISITS,
  );
  return last < 0 ? visits : visits.slice(0, last + 1);
}

const SYLLABLES = "the re an ing on ter com er pro de con ly a ti in men sta or al ver is ex to per ca wa".split(" ");

/** Markup around prose and links, which gzip shrinks to about a quarter, as it does a typical page. */
export function htmlPage(seed: number): string {
  let draws = 0;
  const draw = (count: number) => skewed(`html ${seed} ${draws++}`, count);
  const word = () => {
    const rank = draw(4000);
    const picks = hash("sha1", `word ${rank}`, "buffer").subarray(0, 1 + Math.log10(rank + 1));
    return [...picks].map((pick) => SYLLABLES[pick % SYLLABLES.length]).join("");
  };
  const words = (count: number, separator = " ") => Array.from({ length: count }, word).join(separator);
  let html = `<!doctype html>\n<html lang="en">\n<head><title>${words(6)}</title></head>\n<body>\n`;
  while (html.length < PAGE_BYTES) {
    const image = hash("sha1", `image ${seed} ${draws}`).slice(0, 10);
    html += `<article class="card card--${word()}" id="post-${draw(90_000)}">
  <h2 class="card__title"><a href="/posts/${words(4, "-")}/" rel="bookmark">${words(6)}</a></h2>
  <img class="card__image" src="/media/${image}.jpg" alt="${words(3)}" width="640" height="360" loading="lazy">
  <div class="card__body"><p>${words(18)}, ${words(14)}. <em>${words(3)}</em> ${words(20)}.</p></div>
</article>\n`;
  }
  return html.slice(0, PAGE_BYTES);
}
