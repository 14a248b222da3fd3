import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { Failure } from "../npm/lib/failure.ts";

// The unit of /proc/PID/stat.
const TICK_MICROSECONDS = 10_000;

function allowedCores(): number[] {
  if (process.platform !== "linux")
    throw new Failure("the benchmark needs Linux, to pin processes and read their CPU time");
  const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? "";
  return list.split(",").flatMap((range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}

function pin(pid: number, cores: number[]): void {
  execFileSync("taskset", ["--all-tasks", "--pid", "--cpu-list", cores.join(","), String(pid)]);
}

/** Keeps one core for workerd. This process, and the Redis and wrk that it starts, have the others. */
export class Cores {
  readonly #reserved: number[];

  constructor() {
    const cores = allowedCores();
    if (cores.length < 2) throw new Failure("the benchmark needs two cores");
    this.#reserved = cores.slice(0, 1);
    pin(process.pid, cores.slice(1));
  }

  /** Moves the workerd started last to its core. The result reads its CPU time, in microseconds. */
  adoptWorkerd(): () => number {
    const pid = Number(execFileSync("pgrep", ["--newest", "--exact", "--parent", String(process.pid), "workerd"]));
    pin(pid, this.#reserved);
    return () => {
      const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(" ");
      return (Number(fields[13]) + Number(fields[14])) * TICK_MICROSECONDS;
    };
  }
}
