export interface Finding {
  check: string;
  level: "ok" | "unknown" | "warn" | "fail";
  detail: string;
  advice?: string;
}

export function printFindings(findings: Finding[]): void {
  const levels = Math.max(4, ...findings.map(({ level }) => level.length));
  const checks = Math.max(...findings.map(({ check }) => check.length));
  for (const { check, level, detail, advice } of findings) {
    console.log(`${level.padEnd(levels)}  ${check.padEnd(checks)}  ${detail}`);
    if (advice) console.log(`${" ".repeat(levels + checks + 4)}${advice}`);
  }
}
