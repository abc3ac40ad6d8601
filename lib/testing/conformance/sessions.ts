// Checks of what a store gives its users, through real sessions. They hold for files too.

import { deepStrictEqual as equal, ok, rejects } from "node:assert";
import { dirname } from "node:path";
import { type AgentSession, type AgentSessionOptions, messageText, SessionManager, type SessionStore } from "loop-sdk";
import type { ScriptedReply } from "../scripted-model";

/** @internal A new workspace, and its sessions in the store under test. */
export interface Bench {
  cwd: string;
  place: string | SessionStore;
  where: { cwd: string; agentDir: string; storage?: SessionStore };
  open(replies: ScriptedReply[], options: AgentSessionOptions): Promise<AgentSession>;
}

const texts = (manager: SessionManager): string[] => manager.messages.map(messageText);

/** Opens the session `sessionKey`, has each prompt answered with "ok", and closes it. */
async function converse({ open }: Bench, sessionKey: string, ...prompts: string[]): Promise<AgentSession> {
  const session = await open(Array(prompts.length).fill("ok"), { sessionKey });
  for (const prompt of prompts) await session.prompt(prompt);
  await session.close();
  return session;
}

/** @internal */
export const SESSION_CHECKS: Record<string, (bench: Bench) => Promise<void>> = {
  async "a conversation comes back as it was, whatever its text"(bench) {
    const text = "'); DROP TABLE x; -- $1 \\u0000 \0 \r\n \u2028 😀";
    const first = await converse(bench, text, text, "x".repeat(1_500_000));
    const again = await bench.open(["more"], { sessionKey: text });
    equal(again.state.messages, first.state.messages);
    equal(texts(again.sessionManager)[0], text);
    await again.prompt("go on");
    equal(texts(await SessionManager.open({ ...bench.where, sessionKey: text })).slice(4), ["go on", "more"]);
  },

  async "keys that differ only in punctuation or case are different sessions"(bench) {
    const keys = ["a:b", "a_b", "a/b", "A:B", "../a:b", ""];
    for (const key of keys) await converse(bench, key, `for ${key}`);
    for (const sessionKey of keys) {
      equal(texts(await SessionManager.open({ ...bench.where, sessionKey })), [`for ${sessionKey}`, "ok"]);
    }
  },

  async "a second writer is refused until the first lets go, and readers never are"({ open, where }) {
    const first = await open(["ok"], { sessionKey: "k" });
    await first.prompt("one");
    await rejects(open([], { sessionKey: "k" }), { code: "SESSION_LOCKED" });
    await rejects(SessionManager.delete({ ...where, sessionKey: "k" }), { code: "SESSION_LOCKED" });
    equal(texts(await SessionManager.open({ ...where, sessionKey: "k" })), ["one", "ok"]);
    await first.close();
    const second = await open([], { sessionManager: await SessionManager.open({ ...where, sessionKey: "k" }) });
    second.dispose();
    equal(texts((await open([], { sessionManager: second.sessionManager })).sessionManager), ["one", "ok"]);
  },

  async "of writers that race to create one session, one wins"({ open }) {
    for (let round = 0; round < 20; round++) {
      const outcomes = await Promise.allSettled([1, 2, 3, 4].map(() => open([], { sessionKey: `${round}` })));
      const codes = outcomes.map((outcome) => (outcome.status === "fulfilled" ? "won" : outcome.reason.code));
      equal(codes.sort(), ["SESSION_LOCKED", "SESSION_LOCKED", "SESSION_LOCKED", "won"]);
    }
  },

  async "a reader that becomes the writer first reads what was added"(bench) {
    await converse(bench, "k", "one");
    const sessionManager = await SessionManager.open({ ...bench.where, sessionKey: "k" });
    await converse(bench, "k", "two");
    await (await bench.open(["ok"], { sessionManager })).prompt("three");
    const saved = await SessionManager.open({ ...bench.where, sessionKey: "k" });
    equal(texts(saved), ["one", "ok", "two", "ok", "three", "ok"]);
  },

  async "list gives a workspace's sessions, newest first"(bench) {
    const old = await converse(bench, "old", "first", "second");
    await new Promise((resolve) => setTimeout(resolve, 5));
    const recent = await converse(bench, "new", "third");
    const listed = await SessionManager.list(bench.cwd, bench.place);
    equal(
      listed.map((info) => [info.id, info.sessionKey, info.title, info.messageCount, info.userMessageCount]),
      [
        [recent.sessionId, "new", "third", 2, 1],
        [old.sessionId, "old", "first", 4, 2],
      ],
    );
    equal((await SessionManager.continueRecent(bench.cwd, bench.place)).getSessionId(), recent.sessionId);
    equal(await SessionManager.list(dirname(bench.cwd), bench.place), []);
  },

  async "a draft is saved by its first prompt"({ cwd, place, open }) {
    const session = await open(["ok"], { sessionManager: SessionManager.draft(cwd, place) });
    equal(await SessionManager.list(cwd, place), []);
    await session.prompt("hello");
    equal((await SessionManager.list(cwd, place))[0]?.messageCount, 2);
  },

  async "pins and unread marks are kept"(bench) {
    await converse(bench, "k", "one");
    const manager = await SessionManager.open({ ...bench.where, sessionKey: "k" });
    equal(manager.getHeader().unread, true);
    await manager.setPinned(true);
    await manager.markRead(2);
    const [info] = await SessionManager.list(bench.cwd, bench.place);
    ok(info?.pinnedAt);
    equal([info.pinnedAt, info.unread], [manager.getHeader().pinnedAt, false]);
  },

  async "a fork is a session of its own"(bench) {
    await converse(bench, "k", "one", "two");
    const sessionManager = await SessionManager.fork({ ...bench.where, sessionKey: "k" }, { atMessage: 2 });
    await (await bench.open(["ok"], { sessionManager })).prompt("other");
    const sessionId = sessionManager.getSessionId();
    equal(texts(await SessionManager.open({ ...bench.where, sessionId })), ["one", "ok", "other", "ok"]);
    equal(texts(await SessionManager.open({ ...bench.where, sessionKey: "k" })), ["one", "ok", "two", "ok"]);
  },

  async "a deleted session is gone, also for one who had read it, and its key starts afresh"(bench) {
    const location = { ...bench.where, sessionKey: "k" };
    await converse(bench, "k", "one");
    const sessionManager = await SessionManager.open(location);
    await SessionManager.delete(location);
    await rejects(SessionManager.open(location), { code: "SESSION_NOT_FOUND" });
    await rejects(bench.open([], { sessionManager }), { code: "SESSION_NOT_FOUND" });
    equal(await SessionManager.list(bench.cwd, bench.place), []);
    await converse(bench, "k", "a new start", "two");
    await bench.open([], { sessionManager });
    equal(texts(sessionManager), ["a new start", "ok", "two", "ok"]);
  },
};
