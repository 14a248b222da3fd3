import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { clientActions } from "../lib/clients.ts";
import { el, field, form, textInput, userText } from "../lib/dom.ts";
import { describeKey } from "../lib/key-state.ts";

function isAddress(key: string): boolean {
  const address = key.replace(/\/\d+$/, "");
  return /^\d+(\.\d+){3}$/.test(address) || (/^[\da-f:.]+$/i.test(address) && URL.canParse(`http://[${address}]`));
}

export function lookUpCard() {
  const typed = textInput({ required: true, placeholder: "203.0.113.6" });
  const card = new Card("Look up a client", form(submit, field("Address or key", typed), el("button", {}, "Look up")));
  let [limit, key] = ["", ""];

  function submit(): void {
    key = typed.value.trim();
    card.clear();
    show(limit);
  }
  typed.oninput = () => {
    key = "";
    card.clear();
  };

  function show(name: string): void {
    limit = name;
    card.about(`Limit “${limit}”`);
    if (!key) return;
    const handle = key;
    card.load(async () => {
      const status = await api<"peekLimit">("GET", `/limits/${limit}`, { key: handle });
      // Weir names the client that an address belongs to, such as its IPv6 network.
      const client = { limit: name, key: status.key ?? handle, handle };
      const canBan = isAddress(client.key) && status.state !== "banned";
      return [
        el("p", { className: "state" }, el("b", {}, userText(client.key)), el("br"), describeKey(status)),
        clientActions(card, client, canBan ? client.key : null),
      ];
    });
  }
  return { element: card.element, show };
}
