// A card says what it shows and as of when, and stays on the page when a call fails.
import { box, button, type Child, el, fill } from "./dom.ts";
import { clock } from "./format.ts";
import { notice } from "./parts.ts";

/** Sent up the page after an action, so that the other cards show its effect too. */
export const CHANGED = "weir-changed";

/** Gives what it did, or nothing if the operator cancelled it. */
export type Action = () => Promise<Child[] | undefined>;

export function failure(error: unknown, ...more: Child[]): HTMLElement {
  return notice("fail", el("span", {}, error instanceof Error ? error.message : String(error)), ...more);
}

export class Card {
  readonly element: HTMLElement;
  readonly #subject = el("p", { className: "subject" });
  readonly #asOf = el("small", { className: "as-of" });
  readonly #outcome = el("div", { className: "outcome", role: "status", tabIndex: -1 });
  readonly #body = box("body");
  #latestLoad = 0;
  #isActing = false;

  constructor(title: string, ...controls: Child[]) {
    const header = el("header", {}, el("h2", {}, title), this.#asOf, this.#subject);
    const parts = [header, ...controls, this.#outcome, this.#body];
    this.element = el("section", { className: "card", ariaLabel: title }, ...parts);
  }

  /** Names what the card is about. Whatever it showed about another subject is removed at once. */
  about(subject: string): this {
    if (subject !== this.#subject.textContent) this.clear();
    this.#subject.textContent = subject;
    return this;
  }

  clear(): void {
    this.#latestLoad++;
    this.element.ariaBusy = null;
    for (const part of [this.#asOf, this.#outcome, this.#body]) part.replaceChildren();
  }

  /** Shows what `read` gives, or why it failed. A reply that a later load has overtaken is dropped. */
  async load(read: () => Promise<Child[]>): Promise<void> {
    const load = ++this.#latestLoad;
    this.element.ariaBusy = "true";
    const [label, content] = await read().then(
      (children) => ["As of", children] as const,
      (error) => {
        const retry = button("Try again", () => this.#announceChange());
        return ["Failed at", [failure(error, retry)] as Child[]] as const;
      },
    );
    if (load !== this.#latestLoad) return;
    fill(this.#body, content);
    this.#asOf.textContent = `${label} ${clock(Date.now(), "medium")} UTC`;
    this.element.ariaBusy = null;
  }

  /** Runs one action at a time, and shows what it did or why it failed. */
  async act(action: Action): Promise<void> {
    if (this.#isActing) return;
    this.#isActing = true;
    this.#outcome.replaceChildren();
    this.#outcome.ariaBusy = "true";
    const outcome = await action().then((done) => done && notice("ok", el("span", {}, ...done)), failure);
    this.#outcome.ariaBusy = null;
    this.#isActing = false;
    if (!outcome) return;
    this.#outcome.replaceChildren(outcome);
    // The button that had the focus may be gone after the reload.
    this.#outcome.focus();
    this.#announceChange();
  }

  /** A button that runs an action. */
  button(label: string, action: Action, className = ""): HTMLButtonElement {
    return button(label, () => this.act(action), className);
  }

  #announceChange(): void {
    this.element.dispatchEvent(new Event(CHANGED, { bubbles: true }));
  }
}
