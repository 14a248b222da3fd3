// A payment guarded by a lock. The fence stops a holder that has lost the lock. Set WEIR_URL and WEIR_API_KEY.
import type { DatabaseSync } from "node:sqlite";
import { connect } from "weir/client";

const weir = connect({ url: process.env.WEIR_URL ?? "", key: process.env.WEIR_API_KEY });

export const SCHEMA = "CREATE TABLE accounts (id TEXT PRIMARY KEY, cents INTEGER, fence INTEGER NOT NULL DEFAULT 0)";

/** `approve` is slow work between the read and the write, such as a fraud check. */
export function pay(db: DatabaseSync, id: string, price: number, approve: () => Promise<void>): Promise<void> {
  return weir.withLock(`account:${id}`, async ({ fence }) => {
    // Reading stamps the row, which shuts out every earlier holder from here on.
    const read = db.prepare("UPDATE accounts SET fence = :fence WHERE id = :id AND fence <= :fence RETURNING cents");
    const account = read.get({ id, fence });
    if (!account) throw new Error("no such account, or the lock was lost");
    const cents = Number(account.cents) - price;
    if (cents < 0) throw new Error("not enough money");
    await approve();
    const write = db.prepare("UPDATE accounts SET cents = :cents WHERE id = :id AND fence = :fence");
    if (write.run({ id, fence, cents }).changes === 0) throw new Error("the lock was lost");
  });
}
