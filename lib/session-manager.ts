import { addon } from "./addon";
import { encode, expectNoMore, expectObject, native, query } from "./boundary";
import type { Saved } from "./generated/addon";
import type { Location, Message, Opening, SessionHeader, SessionInfo, Shelf } from "./generated/wire";
import { operation } from "./port";
import { getAgentDir, getSessionDir } from "./settings";

/** A session file's path, or a conversation's name within its workspace. */
export type SessionLocation =
  | string
  | {
      cwd: string;
      sessionKey: string;
      /** The agent folder that the session was made with, if it was not the default. */
      agentDir?: string;
    };

function shelf(cwd: string, sessionDir?: string): Shelf {
  return { cwd, sessionDir: sessionDir ?? getSessionDir(cwd) };
}

function locate(location: SessionLocation): Location {
  if (typeof location === "string") return { path: location };
  const { cwd, sessionKey, agentDir, ...rest } = expectObject("session", location);
  expectNoMore(rest);
  return { keyed: { shelf: shelf(cwd, getSessionDir(cwd, agentDir)), sessionKey } };
}

/** One conversation's history. Reading it takes no lock; `createAgentSession` does, to write. */
export class SessionManager {
  /** @internal */
  constructor(/** @internal */ readonly saved: Saved) {}

  /** A session that is never saved. */
  static inMemory(cwd?: string): SessionManager {
    return SessionManager.seeded({ cwd }, []);
  }

  /** A new session that has no file until its first prompt. */
  static draft(cwd: string, sessionDir?: string): SessionManager {
    return SessionManager.seeded(shelf(cwd, sessionDir), []);
  }

  /** @internal */
  static seeded(place: Shelf, messages: readonly Message[]): SessionManager {
    return new SessionManager(native(() => addon.Saved.draft(encode(place), encode(messages))));
  }

  /** A new saved session. */
  static async create(cwd: string, sessionDir?: string): Promise<SessionManager> {
    return SessionManager.#load({ create: shelf(cwd, sessionDir) });
  }

  /** The newest session of `cwd`, or a new one if it has none. */
  static async continueRecent(cwd: string, sessionDir?: string): Promise<SessionManager> {
    return SessionManager.#load({ continueRecent: shelf(cwd, sessionDir) });
  }

  /** A saved session. */
  static async open(location: SessionLocation): Promise<SessionManager> {
    return SessionManager.#load({ open: locate(location) });
  }

  /** A copy of a session, beside it. With `atMessage`, the copy has only the messages before that index. */
  static async fork(location: SessionLocation, options: { atMessage?: number } = {}): Promise<SessionManager> {
    const { atMessage, ...rest } = expectObject("options", options);
    expectNoMore(rest);
    return SessionManager.#load({ fork: { source: locate(location), atMessage } });
  }

  /** Removes a session that is not open for writing. */
  static async delete(location: SessionLocation): Promise<void> {
    await operation((port) => addon.deleteSession(port, encode(locate(location)), getAgentDir()));
  }

  /** The sessions of `cwd`, newest first. One that can't be read is left out. */
  static async list(cwd: string, sessionDir?: string): Promise<SessionInfo[]> {
    return operation((port) => addon.listSessions(port, encode(shelf(cwd, sessionDir))));
  }

  static async #load(opening: Opening): Promise<SessionManager> {
    const saved = addon.Saved.empty();
    await operation((port) => saved.open(port, encode(opening)));
    return new SessionManager(saved);
  }

  /** The header, with later records applied. */
  getHeader(): SessionHeader {
    return query(() => this.saved.header());
  }

  /** Every message, also those that a summary stands in for. */
  get messages(): Message[] {
    return this.snapshot()();
  }

  /** @internal The messages as they are now, to fetch later. */
  snapshot(): () => Message[] {
    const source = this.saved.messages();
    return () => {
      const messages: Message[] = [];
      for (;;) {
        const page: Message[] = query(() => source.page(messages.length));
        if (page.length === 0) return messages;
        messages.push(...page);
      }
    };
  }

  /** The session's id. */
  getSessionId(): string {
    return this.getHeader().id;
  }

  /** The file's path; `undefined` for a session in memory or in a database. */
  getSessionFile(): string | undefined {
    return this.saved.file() ?? undefined;
  }

  /** The workspace. */
  getCwd(): string {
    return this.getHeader().cwd;
  }

  /** Sets or clears `pinnedAt`. */
  async setPinned(pinned: boolean): Promise<void> {
    await operation((port) => this.saved.setPinned(port, encode(pinned)), this);
  }

  /** Clears `unread`, unless the session has more than the `count` messages that the reader saw. */
  async markRead(count: number): Promise<void> {
    await operation((port) => this.saved.mark(port, encode(count)), this);
  }

  /** Sets `unread`. */
  async markUnread(): Promise<void> {
    await operation((port) => this.saved.mark(port), this);
  }
}
