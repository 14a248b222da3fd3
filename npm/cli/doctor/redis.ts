// `weir doctor --redis`: runs the built Worker here, against the user's database, and checks its answers.
import { randomBytes } from "node:crypto";
import { STOP_SIGNALS } from "../../lib/lifetime.ts";
import type { Secrets } from "../../lib/secrets.ts";
import { LOCAL_SECRETS } from "../../local/bindings.ts";
import { listen } from "../../local/http.ts";
import { bundleWeir, Workerd } from "../../local/workerd.ts";
import { Api } from "./api.ts";
import { type Finding, printFindings } from "./findings.ts";
import { type Relay, startRelay } from "./relay.ts";
import { serveOrigin, TRIALS, trialConfig } from "./trials.ts";

const ADVICE = "Weir would misbehave on this database. Try another, and report this with the provider's name.";

/** Prints its findings, and says whether Weir works on the database that these secrets name. */
export async function proveRedis(secrets: Secrets): Promise<boolean> {
  const prefix = `weir-doctor-${randomBytes(4).toString("hex")}`;
  const names = ["UPSTASH_REDIS", ...(secrets.CACHE_REDIS_REST_URL ? ["CACHE_REDIS"] : [])];
  const relays = await Promise.all(names.map((name) => startRelay(name, secrets, prefix)));
  console.log(`Trying Weir's scripts on ${new URL(secrets.UPSTASH_REDIS_REST_URL ?? "").host}, under ${prefix}:*`);

  const origin = await listen(serveOrigin());
  const bindings = Object.assign({}, LOCAL_SECRETS, ...relays.map((relay) => relay.bindings));
  const modules = await bundleWeir(trialConfig(origin.url, prefix));
  const log: string[] = [];
  const onLog = ({ message }: { message: string }) => log.push(message);
  const workerd = await Workerd.start({ workers: [{ name: "weir", modules, bindings }], onLog });
  await workerd.migrate();

  const interrupted = deferStopSignals();
  const api = new Api(workerd.url("weir"), interrupted.signal);
  const findings = await examine(api, relays);
  const commands = await commandsUsed(api);
  await Promise.all([workerd.stop(), origin.stop()]);
  const cleanUp = await deleteKeys(relays, prefix);
  interrupted.resume();

  // A database that never answered has nothing to delete.
  if (findings.length > 1) findings.push(cleanUp.finding);
  printFindings(findings);
  if (commands !== undefined) console.log(`That took about ${commands + cleanUp.commands} Redis commands.`);
  const ok = findings.every(({ level }) => level !== "fail");
  if (!ok && log.length > 0) console.log(`\nThe Worker's log:\n${log.join("\n")}`);
  return ok;
}

async function examine(api: Api, relays: Relay[]): Promise<Finding[]> {
  const failure = (check: string, error: Error): Finding => ({ check, level: "fail", detail: error.message });
  const findings: Finding[] = await api.call("GET", "/status").then(
    (status) => status.findings.filter(({ check }: Finding) => /^(cache_)?redis\b/.test(check)),
    (error) => [failure("redis", error)],
  );
  // The round trip from this machine says nothing about the Worker's.
  for (const finding of findings.filter(({ check }) => check.endsWith("redis"))) {
    if (finding.level === "fail") return [finding];
    Object.assign(finding, { level: "ok", detail: "it answers, and takes the token", advice: undefined });
  }
  for (const { check, proves, run } of TRIALS) {
    findings.push(
      await run(api, relays).then(
        (): Finding => ({ check, level: "ok", detail: proves }),
        (error) => ({ ...failure(check, error), advice: ADVICE }),
      ),
    );
  }
  return findings;
}

/** By the Worker's own tally, which includes the commands that scripts run. It stays 0 if counters do not work. */
async function commandsUsed(api: Api): Promise<number | undefined> {
  const metrics = await api.call("GET", "/metrics").catch(() => "");
  const [, total] = /^weir_redis_commands_total (\d+)/m.exec(metrics) ?? [];
  return Number(total) || undefined;
}

async function deleteKeys(relays: Relay[], prefix: string): Promise<{ finding: Finding; commands: number }> {
  const check = "clean-up";
  try {
    const commands = (await Promise.all(relays.map((relay) => relay.cleanUp()))).reduce((sum, each) => sum + each);
    return { finding: { check, level: "ok", detail: "every key that it wrote is deleted" }, commands };
  } catch (error) {
    const detail = `its keys could not be deleted: ${(error as Error).message}`;
    return { finding: { check, level: "warn", detail, advice: `Delete any keys that match ${prefix}:*` }, commands: 0 };
  }
}

/** Until `resume`, Ctrl-C only aborts the signal, so that the keys are still deleted. Miniflare would exit at once. */
function deferStopSignals(): { signal: AbortSignal; resume(): void } {
  const controller = new AbortController();
  const abort = () => controller.abort();
  for (const name of STOP_SIGNALS) process.removeAllListeners(name).on(name, abort);
  return {
    signal: controller.signal,
    resume() {
      for (const name of STOP_SIGNALS) process.off(name, abort);
      if (controller.signal.aborted) process.exit(130);
    },
  };
}
