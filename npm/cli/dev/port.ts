import { Failure } from "../../lib/failure.ts";
import { listen } from "../../local/http.ts";

/** Gives the port if it is free. For 0 it finds a free one. */
export async function claimPort(port: number): Promise<number> {
  const probe = await listen(() => {}, port).catch((error) => {
    throw new Failure(`cannot listen on port ${port} (${error.code}): choose another with --port`);
  });
  await probe.stop();
  return Number(new URL(probe.url).port);
}
