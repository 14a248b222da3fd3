// Stacked bars over time. The line above the bars gives the values of one, chosen by mouse, touch or arrow keys.
import uPlot from "uplot";
import { box, el, fill } from "./dom.ts";
import { clock, DAY, date, day, HOUR, number, sum } from "./format.ts";

export interface Series {
  label: string;
  /** The name of a colour in the style sheet. */
  color: "blue" | "red" | "amber" | "green" | "grey";
  values: number[];
}

export interface Chart {
  /** What is counted, such as "Checks". */
  unit: string;
  /** When the first bar starts. */
  from: number;
  /** An hour or a day. */
  step: number;
  /** From the bottom of the stack up. */
  series: Series[];
}

const HEIGHT = 230;
const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

const cssValue = (name: string) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function options({ unit, from, step, series }: Chart, length: number): uPlot.Options {
  const font = `12px ${getComputedStyle(document.body).fontFamily}`;
  const axis = { font, labelFont: font, labelSize: 20, stroke: cssValue("soft"), ticks: { show: false } };
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 2 });
  const paths = uPlot.paths.bars?.({ size: [0.78, 56] });
  return {
    width: 0,
    height: HEIGHT,
    ms: 1,
    tzDate: (at) => uPlot.tzDate(new Date(at), "Etc/UTC"),
    padding: [10, 14, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { range: [from - step / 2, from + (length - 0.5) * step] },
      y: { range: (_, least, most) => [Math.min(0, least * 1.05), Math.max(1, most * 1.05)] },
    },
    axes: [
      {
        ...axis,
        label: step === DAY ? "Day (UTC)" : "Hour (UTC)",
        size: 26,
        space: 60,
        grid: { show: false },
        incrs: [1, 2, 3, 6, 12, 24, 48, 168, 336, 720, 1440, 2160, 4320, 8760]
          .map((hours) => hours * HOUR)
          .filter((increment) => increment >= step),
        values: (_, ticks) => ticks.map((at) => (at % DAY === 0 ? day(at) : clock(at))),
      },
      {
        ...axis,
        label: `${unit} per ${step === DAY ? "day" : "hour"}`,
        size: 44,
        space: 36,
        incrs: WHOLE_STEPS,
        grid: { stroke: cssValue("line"), width: 1 },
        values: (_, ticks) => ticks.map(compact.format),
      },
    ],
    series: [
      {},
      ...series.toReversed().map(({ color }) => ({ paths, width: 0, fill: cssValue(color), points: { show: false } })),
    ],
  };
}

/** Each series is drawn as the sum of those up to it, tallest first, so that each covers the foot of the last. */
function stack({ from, step, series }: Chart, length: number): uPlot.AlignedData {
  const column = (value: (index: number) => number) => Array.from({ length }, (_, index) => value(index));
  const upTo = (top: number) =>
    column((index) => sum(series.slice(0, top + 1).map(({ values }) => values[index] ?? 0)));
  return [column((index) => from + index * step), ...series.map((_, top) => upTo(top)).reverse()];
}

/** Keeps the plot as wide as its frame and in the page's colours, until the frame leaves the page. */
function follow(frame: HTMLElement, plot: uPlot): void {
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.onchange = () => plot.redraw();
  const observer = new ResizeObserver(() => {
    if (frame.isConnected) return plot.setSize({ width: frame.clientWidth, height: HEIGHT });
    scheme.onchange = null;
    observer.disconnect();
    plot.destroy();
  });
  observer.observe(frame);
}

export function chart(data: Chart): HTMLElement {
  const { unit, from, step, series } = data;
  const length = series[0]?.values.length ?? 0;
  const readout = box("readout");
  const marker = box("marker");
  const frame = el("div", { className: "plot", tabIndex: 0, role: "slider", ariaLabel: `${unit} over time` });
  Object.assign(frame, { ariaValueMin: "0", ariaValueMax: String(length - 1) });
  const plot = new uPlot(options(data, length), stack(data, length), frame);
  plot.under.append(marker);
  follow(frame, plot);

  let chosen = length - 1;
  function choose(index: number): void {
    chosen = Math.max(0, Math.min(length - 1, index));
    const at = from + chosen * step;
    const when = step === DAY ? `${date(at)} UTC` : `${day(at)}, ${clock(at)}–${clock(at + step)} UTC`;
    const value = ({ values }: Series) => number(values[chosen] ?? 0);
    const keys = series.map((one) => box(`key ${one.color}`, `${one.label} `, el("b", {}, value(one))));
    fill(readout, [box("when", when), ...keys]);
    frame.ariaValueNow = String(chosen);
    frame.ariaValueText = `${when}: ${series.map((one) => `${one.label} ${value(one)}`).join(", ")}`;
    Object.assign(marker.style, { left: `${(100 * chosen) / length}%`, width: `${100 / length}%` });
  }
  choose(chosen);

  frame.onpointerdown = frame.onpointermove = ({ clientX }) => {
    const { left, width } = plot.over.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * length));
  };
  frame.onkeydown = (event) => {
    const index = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: length - 1 }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    choose(index);
  };
  return box("chart", readout, frame);
}
