import { readFileSync } from "node:fs";
import { join } from "node:path";
import { postgresStore } from "loop-sdk/stores";
import { scriptedModel } from "loop-sdk/testing";
import pg from "pg";
import { afterAll, expect, test } from "vitest";
import { call, failureOf, opened, scratch, startScript } from "../support/scratch";

const connectionString = process.env.TEST_POSTGRES_URL;
if (!connectionString) throw new Error("Run these tests with `npm run test:services`.");
const pool = new pg.Pool({ connectionString });
afterAll(() => pool.end());

test.each([
  "await session.close()",
  "",
  "assert.throws(() => session.dispose(), /still being saved/); await session.flush(); session.dispose()",
])("in Postgres, an answer survives `%s`", async (ending) => {
  const place = { cwd: scratch(), sessionKey: "chat" };
  const open = (reply) => opened({ ...place, storage: postgresStore(pool), ...scriptedModel([reply]) });
  const first = await open(call("write", { path: "a", content: "new" }));
  first.registerApprovalHandler(() => "deferred");
  expect((await failureOf(first.prompt("Go"))).code).toBe("APPROVAL_PENDING");
  await first.close();

  const { done } = startScript(`
    import assert from "node:assert";
    import { createAgentSession } from "loop-sdk";
    import { postgresStore } from "loop-sdk/stores";
    import { scriptedModel } from "loop-sdk/testing";
    import pg from "pg";
    const storage = postgresStore(new pg.Pool(${JSON.stringify({ connectionString, allowExitOnIdle: true })}));
    const { session } = await createAgentSession({ ...${JSON.stringify(place)}, storage, ...scriptedModel([]) });
    const [{ sessionId, requestId }] = session.state.pendingApprovals;
    session.respondToApproval({ sessionId, requestId, decision: "allowed-once" });
    ${ending}`);
  expect(await done).toMatchObject({ code: 0, stderr: "" });
  await (await open("Done.")).resume();
  expect(readFileSync(join(place.cwd, "a"), "utf8")).toBe("new");
});
