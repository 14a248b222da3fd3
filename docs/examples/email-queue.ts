// An e-mail queue. weir.toml needs the line [queues.emails]. Set WEIR_URL and WEIR_API_KEY.
import { connect } from "weir/client";

const weir = connect({ url: process.env.WEIR_URL ?? "", key: process.env.WEIR_API_KEY });

interface Email {
  to: string;
  subject: string;
}

/** Safe to call again after an error: the key makes it one job. */
export async function welcome(userId: number, to: string): Promise<void> {
  const payload: Email = { to, subject: "Welcome" };
  await weir.enqueue("emails", { payload }, { idempotency_key: `welcome:${userId}` });
}

/** Sends until `signal` aborts. A job can come twice, so `send` gets its id to tell. */
export function sendEmails(send: (email: Email, id: string) => Promise<void>, signal: AbortSignal): Promise<void> {
  return weir.work<Email>("emails", ({ payload, id }) => send(payload, id), { signal });
}
