// The dashboard in a real Chromium.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import type { TestContext } from "node:test";
import { type Browser, type BrowserContextOptions, chromium, type Locator, type Page } from "playwright-core";
import { ADMIN_KEY, type Weir } from "./weir.ts";

export function launchBrowser(): Promise<Browser> {
  return chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
}

export class Dashboard {
  readonly page: Page;

  constructor(page: Page) {
    this.page = page;
  }

  /** A card of the open tab. */
  card(title: string): Locator {
    return this.page.getByRole("region", { name: title, exact: true });
  }

  /** What a card shows once it has loaded, with each run of white space as one space. */
  async text(title: string, part = ".body"): Promise<string> {
    await this.settled();
    return (await this.card(title).locator(part).allInnerTexts()).join(" ").replace(/\s+/g, " ").trim();
  }

  /** What the card's last action says that it did. */
  outcome(title: string): Promise<string> {
    return this.text(title, ".outcome");
  }

  async settled(): Promise<void> {
    await this.page.waitForFunction(() => !document.querySelector("[aria-busy]"));
  }

  async tab(name: string): Promise<void> {
    await this.page.getByRole("link", { name }).click();
    await this.page.locator("nav [aria-current]", { hasText: name }).waitFor();
    await this.settled();
  }

  async choose(label: string, option: string): Promise<void> {
    await this.page.getByRole("combobox", { name: label, exact: true }).selectOption({ label: option });
  }

  /** Presses a button within a card, a row or, by default, the page. */
  async press(name: string, within: Locator | Page = this.page): Promise<void> {
    await within.getByRole("button", { name, exact: true }).click();
  }

  /** Presses a button of the open dialog. */
  async confirm(name: string): Promise<void> {
    await this.press(name, this.page.getByRole("dialog"));
    await this.settled();
  }
}

/** Signs in. The test fails if the page breaks its policy, throws, shows an alert or calls another host. */
export async function openDashboard(
  test: TestContext,
  { browser, weir }: { browser: Browser; weir: Weir },
  { key = ADMIN_KEY, ...options }: BrowserContextOptions & { key?: string } = {},
): Promise<Dashboard> {
  const page = await browser.newPage(options);
  const faults: unknown[] = [];
  page.setDefaultTimeout(20_000);
  page.on("pageerror", (error) => faults.push(error));
  page.on("console", (line) => {
    if (line.type() === "error" && !line.text().includes("Failed to load resource")) faults.push(line.text());
  });
  page.on("request", (request) => request.url().startsWith(weir.url()) || faults.push(request.url()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${weir.url()}/_weir/`);
  await page.getByLabel("Admin key").fill(key);
  const dashboard = new Dashboard(page);
  await dashboard.press("Open");
  await page.locator("nav, .notice").first().waitFor();
  await dashboard.settled();
  return dashboard;
}
