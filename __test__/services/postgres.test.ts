import { SessionManager } from "loop-sdk";
import { postgresStore } from "loop-sdk/stores";
import pg from "pg";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { talking, texts } from "../support/saved";
import { scratch } from "../support/scratch";
import { storeTests } from "../support/stores";

const connectionString = process.env.TEST_POSTGRES_URL;
if (!connectionString) throw new Error("Run these tests with `npm run test:services`.");
const pool = new pg.Pool({ connectionString });
afterAll(() => pool.end());

storeTests(
  (options) => postgresStore(pool, options),
  // Its connections idle out later than the renewals of a short lease come.
  (options) => `
    import pg from "pg";
    import { postgresStore } from "loop-sdk/stores";
    const pool = new pg.Pool({ connectionString: ${JSON.stringify(connectionString)}, idleTimeoutMillis: 400 });
    const storage = postgresStore(pool, ${JSON.stringify(options)});
    const end = (session) => (session.dispose(), pool.end());`,
);

function ownPool(options) {
  const own = new pg.Pool({ connectionString, ...options });
  onTestFinished(() => own.end());
  return own.on("error", () => {});
}

test("stores that start together make their tables once", async () => {
  const stores = Array.from({ length: 8 }, () => postgresStore(pool, { tablePrefix: "together_" }));
  expect(await Promise.all(stores.map((store) => store.list("/none")))).toEqual(Array(8).fill([]));
});

test("fifty open sessions share one connection", async () => {
  const [cwd, small] = [scratch(), ownPool({ max: 1 })];
  const storage = postgresStore(small);
  const sessions = await Promise.all(Array.from({ length: 50 }, () => talking(["ok"], { cwd, storage })));
  await Promise.all(sessions.map((session) => session.prompt("hi")));
  expect([small.totalCount, small.idleCount]).toEqual([1, 1]);
  expect((await SessionManager.list(cwd, storage)).map((info) => info.messageCount)).toEqual(Array(50).fill(2));
});

test("a session outlives its connections", async () => {
  const [cwd, own] = [scratch(), ownPool({ application_name: "dropped" })];
  const storage = postgresStore(own);
  const session = await talking(["ok"], { cwd, sessionKey: "k", storage });
  await pool.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'dropped'");
  await vi.waitFor(() => expect(own.totalCount).toBe(0));
  await session.prompt("hi");
  expect(texts(await SessionManager.open({ cwd, sessionKey: "k", storage }))).toEqual(["hi", "ok"]);
});

test("a draft that had no prompt leaves no row", async () => {
  const session = await talking([], { sessionManager: SessionManager.draft(scratch(), postgresStore(pool)) });
  await session.close();
  expect((await pool.query("SELECT 1 FROM loop_sessions WHERE id = $1", [session.sessionId])).rows).toEqual([]);
});
