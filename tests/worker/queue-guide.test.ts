// The samples of docs/guides/jobs.md, as one program against the built Worker.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { samples } from "./support/manual.ts";
import { ADMIN_KEY, API_KEY, eventually, startWeir } from "./support/weir.ts";

const joined = (language) => samples("docs/guides/jobs.md", language).join("\n");

test("the guide's job fails, is listed, is redriven and is sent; and a pushed job is verified", async (t) => {
  t.mock.method(console, "error", () => {});
  const WEIR_WEBHOOK_SECRET = `whsec_${randomBytes(24).toString("base64")}`;
  const config = `redis.timeout = "10s"\n${joined("toml")}`;
  const weir = await startWeir({ config, bindings: { WEIR_WEBHOOK_SECRET } }, t);
  Object.assign(process.env, {
    WEIR_URL: weir.url(),
    WEIR_API_KEY: API_KEY,
    WEIR_ADMIN_KEY: ADMIN_KEY,
    WEIR_WEBHOOK_SECRET,
  });
  const source = joined("js").replace(/from "(.+)"/g, (_, name) => `from "${import.meta.resolve(name)}"`);
  const program = await import(`data:text/javascript,${encodeURIComponent(source)}`);

  const ada = { id: 1, email: "ada@example.com" };
  await program.welcome(ada);
  await program.welcome(ada);
  const [sent, stop] = [[], new AbortController()];
  let isBroken = true;
  const send = (payload) => {
    if (isBroken) throw new Error("the mail server is down");
    sent.push(payload);
    stop.abort();
  };
  const working = program.sendEmails(send, stop.signal);
  t.after(() => stop.abort());
  const failed = await eventually(async () => (await program.failedEmails())[0] ?? null, 60_000);
  assert.equal(failed.to, ada.email);
  assert.match(failed.error, /the mail server is down/);
  isBroken = false;
  await program.sendAgain(failed.id);
  await working;
  assert.deepEqual(sent.splice(0), [{ to: ada.email, subject: "Welcome" }]);

  await weir.api("POST", "/queues/receipts/jobs", { payload: { order: 7 } });
  const { headers, body } = await eventually(() => weir.origin.requests[0] ?? null);
  const pushed = (body) => new Request("https://app.test/", { method: "POST", headers, body });
  await assert.rejects(program.receiveJob(pushed("{}"), send));
  assert.equal((await program.receiveJob(pushed(body), send)).status, 204);
  assert.deepEqual(sent, [{ order: 7 }]);
});
