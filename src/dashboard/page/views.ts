// The tabs. Each lays out its cards, and reads only while it is open.
import { bansCard } from "./cards/bans.ts";
import { bypassesCard } from "./cards/bypasses.ts";
import { cacheReadsCard } from "./cards/cache-reads.ts";
import { checksCard } from "./cards/checks.ts";
import { commandsCard } from "./cards/commands.ts";
import { deadLettersCard } from "./cards/dead-letters.ts";
import { depthsCard } from "./cards/depths.ts";
import { healthCard } from "./cards/health.ts";
import { lookUpCard } from "./cards/look-up.ts";
import { plansCard } from "./cards/plans.ts";
import { purgeCard } from "./cards/purge.ts";
import { rankingCard } from "./cards/ranking.ts";
import { refusedCard } from "./cards/refused.ts";
import { seriesCard } from "./cards/series.ts";
import { topKeysCard } from "./cards/top-keys.ts";
import { api, type Reply } from "./lib/api.ts";
import { box, field, select } from "./lib/dom.ts";
import { readHistory } from "./lib/metrics.ts";
import { empty } from "./lib/parts.ts";
import { rangePicker } from "./lib/range.ts";

type Status = Reply<"getStatus">;

export interface View {
  element: HTMLElement;
  load(): void;
}

/** Cards side by side, where the screen is wide enough. */
function row(...cards: { element: HTMLElement }[]): HTMLElement {
  return box("row", ...cards.map(({ element }) => element));
}

function toolbar(onchange: () => void, ...controls: HTMLElement[]): HTMLElement {
  return Object.assign(box("fields", ...controls), { onchange });
}

function overview(status: Status): View {
  const [health, checks, refused] = [healthCard(), checksCard(), refusedCard(5)];
  const [reads, commands] = [cacheReadsCard(), commandsCard()];
  // Signing in has just read the status, which costs Redis commands.
  let unshown = location.hash.length > 1 ? undefined : status;
  function load(): void {
    health.show(unshown ? Promise.resolve(unshown) : api<"getStatus">("GET", "/status"));
    unshown = undefined;
    const history = readHistory();
    for (const card of [checks, reads, commands]) card.show(history);
    refused.show(status.limits);
  }
  return { element: box("view", row(health), row(checks), row(refused), row(reads, commands)), load };
}

function limits(names: string[]): View {
  const limit = select(names);
  const [checks, refused, lookUp, bans, plans] = [checksCard(), refusedCard(10), lookUpCard(), bansCard(), plansCard()];
  function load(): void {
    checks.show(readHistory(), limit.value);
    refused.show([limit.value]);
    lookUp.show(limit.value);
    plans.show(limit.value);
    bans.show();
  }
  const controls = toolbar(load, field("Limit", limit));
  return { element: box("view", controls, row(checks), row(refused), row(lookUp, plans), row(bans)), load };
}

function counters(names: string[], rankings: string[]): View {
  const [counter, range] = [select(names), rangePicker()];
  let key: string | undefined;
  function chooseKey(chosen?: string): void {
    key = chosen;
    series.show(counter.value, range.read(), key);
    series.element.scrollIntoView({ block: "nearest" });
  }
  const [series, top, ranking] = [seriesCard(() => chooseKey()), topKeysCard(chooseKey), rankingCard(rankings)];
  counter.onchange = () => {
    key = undefined;
  };
  function load(): void {
    series.show(counter.value, range.read(), key);
    top.show(counter.value, range.read());
    ranking.show();
  }
  const controls = toolbar(load, field("Counter", counter), ...range.controls);
  return { element: box("view", controls, row(series), row(top, ranking)), load };
}

function caches(names: string[]): View {
  const cache = select(names);
  const [reads, bypasses, purge] = [cacheReadsCard(), bypassesCard(), purgeCard()];
  function load(): void {
    const history = readHistory();
    reads.show(history, cache.value);
    bypasses.show(history, cache.value);
    purge.show(cache.value);
  }
  return { element: box("view", toolbar(load, field("Cache", cache)), row(reads), row(bypasses, purge)), load };
}

function queues(names: string[]): View {
  const [depths, deadLetters] = [depthsCard(), deadLettersCard(names)];
  function load(): void {
    depths.show(names);
    deadLetters.show();
  }
  return { element: box("view", row(depths), row(deadLetters)), load };
}

function ifDefined(noun: string, names: string[], create: (names: string[]) => View): View {
  if (names.length > 0) return create(names);
  return { element: box("view", box("card", empty(`weir.toml defines no ${noun}.`))), load() {} };
}

/** By the name of their tab. */
export function createViews(status: Status): Record<string, View> {
  return {
    Overview: overview(status),
    Limits: ifDefined("limit", status.limits, limits),
    Counters: ifDefined("counter", status.counters, (names) => counters(names, status.rankings)),
    Caches: ifDefined("cache", status.caches, caches),
    Queues: ifDefined("queue", status.queue_names, queues),
  };
}
