// Numbers and times as the page shows them. Times are in UTC, as are Weir's hours and days.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function number(value: number): string {
  return value.toLocaleString("en", { maximumFractionDigits: 2 });
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function percent(part: number, whole: number): string {
  return whole === 0 ? "–" : (part / whole).toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
}

const UNITS = Object.entries({ day: DAY, hour: HOUR, minute: MINUTE });

/** Rounded, for a wait. */
export function duration(ms: number): string {
  const unit = UNITS.find(([, size]) => ms >= 2 * size);
  return unit ? count(Math.round(ms / unit[1]), unit[0]) : count(Math.ceil(ms / 1000), "second");
}

/** Exact, to follow "per": "hour", or "90 seconds". */
export function period(ms: number): string {
  const [unit, size] = UNITS.find(([, size]) => ms % size === 0) ?? ["second", 1000];
  return ms === size ? unit : count(ms / size, unit);
}

type Instant = number | string;

function utc(at: Instant, options: Intl.DateTimeFormatOptions): string {
  return new Date(at).toLocaleString("en-GB", { timeZone: "UTC", ...options });
}

export function day(at: Instant): string {
  return utc(at, { day: "numeric", month: "short" });
}

export function date(at: Instant): string {
  return utc(at, { day: "numeric", month: "short", year: "numeric" });
}

export function clock(at: Instant, timeStyle: "short" | "medium" = "short"): string {
  return utc(at, { timeStyle });
}

export function time(at: Instant): string {
  return `${date(at) === date(Date.now()) ? "today" : date(at)}, ${clock(at)} UTC`;
}

/** Makes a sentence of a phrase from the API. */
export function sentence(phrase: string): string {
  return phrase.replace(/^[a-z]+(?=\s)/, (word) => word.charAt(0).toUpperCase() + word.slice(1)).replace(/\.?$/, ".");
}
