// Builds elements. Strings always become text nodes, so nothing from the API is ever read as HTML.

export type Child = string | Node | false | null | undefined;

type Tag = keyof HTMLElementTagNameMap;

export function el<T extends Tag>(
  tag: T,
  properties: Partial<HTMLElementTagNameMap[T]> = {},
  ...children: Child[]
): HTMLElementTagNameMap[T] {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, children);
  return element;
}

export function fill(element: Element, children: Child[]): void {
  element.replaceChildren(...children.filter((child): child is string | Node => Boolean(child)));
}

export function box(className: string, ...children: Child[]): HTMLElement {
  return el("div", { className }, ...children);
}

/** Text that a user wrote. A character that hides or reorders text is shown by its code, so no key can pass for another. */
export function userText(text: string): HTMLElement {
  const code = (char: string) => `U+${char.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const parts = text.split(/((?![\t\n]|\r\n)[\p{Cc}\p{Bidi_C}\u200b\ufeff])/u);
  return el("bdi", {}, ...parts.map((part, index) => (index % 2 ? el("mark", {}, code(part)) : part)));
}

export function button(label: Child, onclick: () => unknown, className = ""): HTMLButtonElement {
  return el("button", { type: "button", className, onclick }, label);
}

export function field(label: string, control: HTMLElement): HTMLElement {
  control.ariaLabel = label;
  return el("label", {}, el("span", {}, label), control);
}

export function textInput(properties: Partial<HTMLInputElement> = {}): HTMLInputElement {
  return el("input", { autocomplete: "off", autocapitalize: "none", spellcheck: false, ...properties });
}

/** Each option is a value, or a value and its label. */
export function select(options: (string | [string, string])[]): HTMLSelectElement {
  const toOption = (option: string | [string, string]) =>
    typeof option === "string" ? new Option(option, option) : new Option(option[1], option[0]);
  return el("select", {}, ...options.map(toOption));
}

export function form(submit: () => unknown, ...children: Child[]): HTMLFormElement {
  const onsubmit = (event: Event) => {
    event.preventDefault();
    submit();
  };
  return el("form", { onsubmit }, ...children);
}
