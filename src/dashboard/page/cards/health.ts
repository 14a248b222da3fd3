import { api, type Reply } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { box, type Child, el } from "../lib/dom.ts";
import { count, sentence } from "../lib/format.ts";
import { badge, hint } from "../lib/parts.ts";

type Status = Reply<"getStatus">;

const LEVELS = {
  fail: ["fail", "Fails"],
  warn: ["warn", "Warning"],
  unknown: ["plain", "Unknown"],
  ok: ["ok", "Passes"],
} as const;

const JOB_OUTCOMES = {
  ok: "ran",
  failed: "failed",
  busy: "was left to another run",
  deferred: "was put off until the next run",
};

function finding({ level, check, detail, advice }: Status["findings"][number]): HTMLElement {
  const [tone, label] = LEVELS[level];
  return box(
    "finding",
    badge(tone, label),
    box("", el("b", {}, check), ` ${sentence(detail)}`, advice && hint(advice)),
  );
}

async function runCron(): Promise<Child[]> {
  const { ok, jobs } = await api<"runCron">("POST", "/cron");
  const lines = jobs.map(({ name, status, error }) => `${name} ${JOB_OUTCOMES[status]}${error ? ` (${error})` : ""}`);
  const report = lines.length > 0 ? `Cron: ${lines.join("; ")}.` : "Cron had no job to run.";
  if (!ok) throw new Error(report);
  return [report];
}

export function healthCard() {
  const card = new Card("Health");
  const show = (status: Promise<Status>) =>
    card.load(async () => {
      const { ok, findings } = await status;
      const at = (level: string) => findings.filter((one) => one.level === level).map(finding);
      const [warnings, passed] = [at("warn"), at("ok")];
      const [tone, verdict] = !ok
        ? ["fail", "Failing"]
        : warnings.length
          ? ["warn", "Needs a look"]
          : ["ok", "Healthy"];
      return [
        box("toolbar", el("strong", { className: `verdict ${tone}` }, verdict), card.button("Run cron now", runCron)),
        ...at("fail"),
        ...warnings,
        ...at("unknown"),
        el("details", {}, el("summary", {}, `${count(passed.length, "check")} passed`), ...passed),
      ];
    });
  return { element: card.element, show };
}
