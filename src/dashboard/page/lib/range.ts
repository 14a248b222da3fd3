// The control that chooses a range of time.
import { box, el, field, select } from "./dom.ts";
import { DAY, date, HOUR } from "./format.ts";

export interface TimeRange {
  label: string;
  /** Both ends are included, and are in the API's format. */
  query: { from: string; to?: string };
  by: "hour" | "day";
}

const isoDate = (at: number) => new Date(at).toISOString().slice(0, 10);

function lastDays(days: number): TimeRange {
  return { label: `last ${days} days`, query: { from: isoDate(Date.now() - (days - 1) * DAY) }, by: "day" };
}

function between(from: string, to: string): TimeRange {
  return { label: from === to ? date(from) : `${date(from)} to ${date(to)}`, query: { from, to }, by: "day" };
}

const PRESETS: Record<string, () => TimeRange> = {
  "Last 24 hours": () => {
    const from = new Date(Date.now() - 23 * HOUR).toISOString();
    return { label: "last 24 hours", query: { from }, by: "hour" };
  },
  "Last 7 days": () => lastDays(7),
  "Last 30 days": () => lastDays(30),
  "Last month": () => {
    const lastDay = isoDate(new Date().setUTCDate(0));
    return between(`${lastDay.slice(0, 8)}01`, lastDay);
  },
  "Last 365 days": () => lastDays(365),
};

export function rangePicker() {
  const preset = select([...Object.keys(PRESETS), "Between dates"]);
  preset.value = "Last 30 days";
  const dateInput = (at: number) => el("input", { type: "date", value: isoDate(at), max: "9999-12-31" });
  const [from, to] = [dateInput(Date.now() - 6 * DAY), dateInput(Date.now())];
  const dates = box("fields", field("From", from), field("To", to));
  dates.hidden = true;
  preset.onchange = () => {
    dates.hidden = preset.value in PRESETS;
  };

  function read(): TimeRange {
    const today = isoDate(Date.now());
    return PRESETS[preset.value]?.() ?? between(from.value || today, to.value || today);
  }
  return { controls: [field("Range", preset), dates], read };
}
