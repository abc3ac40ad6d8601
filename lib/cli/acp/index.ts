// `loop --acp`: serves an editor over the Agent Client Protocol, on standard input and output.

import { isAbsolute } from "node:path";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import { LoopError, type McpServers, SessionManager } from "loop-sdk";
import { usageError } from "../args";
import type { Sessions } from "../sessions";
import { withOwnAdvice } from "../text";
import { Conversation } from "./conversation";
import { Editor } from "./editor";
import { MODE_OPTION } from "./modes";

/** Twice the limit on a prompt, which leaves room for JSON's escapes. */
const MAX_MESSAGE_BYTES = 128 << 20;

const CAPABILITIES: acp.AgentCapabilities = {
  loadSession: true,
  promptCapabilities: { image: true, embeddedContext: true },
  mcpCapabilities: { http: true, sse: true },
  sessionCapabilities: { list: {}, resume: {}, close: {} },
};

export interface ServeOptions {
  version: string;
  signal: AbortSignal;
  warn(text: string): void;
}

/** Serves until the editor hangs up or `signal` fires, and then saves and closes every session. */
export async function serve(sessions: Sessions, options: ServeOptions): Promise<void> {
  const { signal } = options;
  const server = new Server(sessions, options);
  const input = Readable.toWeb(process.stdin) as ReadableStream<Uint8Array>;
  const stream = acp.ndJsonStream(Writable.toWeb(process.stdout), input, { maxMessageBytes: MAX_MESSAGE_BYTES });
  const connection = server.app().connect(stream);
  signal.addEventListener("abort", () => connection.close());
  if (signal.aborted) connection.close();
  await connection.closed;
  await server.closeAll();
  const { reason } = connection.signal;
  if (reason instanceof acp.MessageTooLargeError)
    throw usageError("The editor sent a message over the limit of 128 MiB.");
}

class Server {
  readonly #conversations = new Map<string, Conversation>();
  /** The closes that are under way, by session id. */
  readonly #closing = new Map<string, Promise<void>>();
  #clientCapabilities: acp.ClientCapabilities | undefined;
  #isClosed = false;

  constructor(
    private readonly sessions: Sessions,
    private readonly options: ServeOptions,
  ) {}

  app(): acp.AgentApp {
    const { initialize, session } = acp.methods.agent;
    return acp
      .agent({ name: "loop" })
      .onRequest(initialize, ({ params }) => this.#initialize(params))
      .onRequest(session.new, ({ params, client }) =>
        answer(async () => {
          const conversation = await this.#open(client, params);
          return { sessionId: conversation.id, ...conversation.modeState };
        }),
      )
      .onRequest(session.load, ({ params, client }) =>
        answer(async () => {
          const conversation = await this.#reopen(client, params);
          conversation.replay();
          return conversation.modeState;
        }),
      )
      .onRequest(session.resume, ({ params, client }) =>
        answer(async () => (await this.#reopen(client, params)).modeState),
      )
      .onRequest(session.list, ({ params }) => answer(() => this.#list(params)))
      .onRequest(session.close, ({ params }) => answer(() => this.#close(params.sessionId)))
      .onRequest(session.prompt, ({ params, signal }) =>
        answer(async () => ({ stopReason: await this.#get(params.sessionId).prompt(params.prompt, signal) })),
      )
      .onRequest(session.setMode, ({ params }) => answer(() => this.#get(params.sessionId).setMode(params.modeId)))
      .onRequest(session.setConfigOption, ({ params }) => answer(() => this.#setOption(params)))
      .onNotification(session.cancel, ({ params }) => this.#conversations.get(params.sessionId)?.cancel());
  }

  async closeAll(): Promise<void> {
    this.#isClosed = true;
    const closing = await Promise.allSettled([...this.#conversations.keys()].map((id) => this.#close(id)));
    for (const outcome of closing) if (outcome.status === "rejected") throw outcome.reason;
  }

  #initialize({ clientCapabilities }: acp.InitializeRequest): acp.InitializeResponse {
    this.#clientCapabilities = clientCapabilities;
    return {
      protocolVersion: acp.PROTOCOL_VERSION,
      agentInfo: { name: "loop", title: "Loop", version: this.options.version },
      agentCapabilities: CAPABILITIES,
      authMethods: [],
    };
  }

  #get(sessionId: string): Conversation {
    const conversation = this.#conversations.get(sessionId);
    if (!conversation) throw acp.RequestError.sessionNotFound(sessionId);
    return conversation;
  }

  async #open(
    client: acp.AgentContext,
    { cwd, mcpServers = [] }: Pick<acp.ResumeSessionRequest, "cwd" | "mcpServers">,
    saved?: SessionManager,
  ): Promise<Conversation> {
    const { session } = await this.sessions.open(saved, { cwd: absolute(cwd), mcpServers: toServers(mcpServers, cwd) });
    if (this.#isClosed) {
      await session.close();
      throw acp.RequestError.requestCancelled();
    }
    const editor = new Editor(client, session.sessionId, this.#clientCapabilities, this.options.warn);
    const conversation = new Conversation(session, editor);
    this.#conversations.set(conversation.id, conversation);
    return conversation;
  }

  async #reopen(client: acp.AgentContext, request: acp.ResumeSessionRequest): Promise<Conversation> {
    await this.#closing.get(request.sessionId)?.catch(() => {});
    const open = this.#conversations.get(request.sessionId);
    if (open) return open;
    const found = (await this.sessions.list(absolute(request.cwd))).find(({ id }) => id === request.sessionId);
    if (!found) throw acp.RequestError.sessionNotFound(request.sessionId);
    return this.#open(client, request, await SessionManager.open(found.path));
  }

  async #list({ cwd }: acp.ListSessionsRequest): Promise<acp.ListSessionsResponse> {
    const saved = await this.sessions.list(cwd ? absolute(cwd) : undefined);
    return { sessions: saved.map(({ id, cwd, title, updatedAt }) => ({ sessionId: id, cwd, title, updatedAt })) };
  }

  async #setOption(request: acp.SetSessionConfigOptionRequest): Promise<acp.SetSessionConfigOptionResponse> {
    if (request.configId !== MODE_OPTION)
      throw usageError(`There is no option ${request.configId}, only ${MODE_OPTION}.`);
    const conversation = this.#get(request.sessionId);
    await conversation.setMode(String(request.value));
    return { configOptions: conversation.modeState.configOptions };
  }

  #close(sessionId: string): Promise<void> {
    const closed = this.#get(sessionId)
      .close()
      .then(() => void this.#conversations.delete(sessionId))
      .finally(() => this.#closing.delete(sessionId));
    this.#closing.set(sessionId, closed);
    return closed;
  }
}

/** Gives a failure of Loop's to the editor with its own message, which the library would replace with a general one. */
async function answer<Response>(work: () => Promise<Response>): Promise<Response> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof LoopError)) throw error;
    const { code } =
      error.code === "INVALID_ARGUMENT" ? acp.RequestError.invalidParams() : acp.RequestError.internalError();
    throw new acp.RequestError(code, withOwnAdvice(error), { code: error.code });
  }
}

function absolute(cwd: string): string {
  if (!isAbsolute(cwd)) throw usageError(`cwd must be an absolute path, not ${JSON.stringify(cwd)}.`);
  return cwd;
}

/** The editor's MCP servers. Those that are programs start in the session's folder. */
function toServers(servers: acp.McpServer[], cwd: string): McpServers | undefined {
  if (servers.length === 0) return undefined;
  const repeated = servers.find(({ name }, index) => servers.findIndex((other) => other.name === name) < index);
  if (repeated) throw usageError(`Two MCP servers are named ${repeated.name}. Rename one.`);
  const toRecord = (pairs: { name: string; value: string }[]): Record<string, string> =>
    Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
  return Object.fromEntries(
    servers.map((server) => [
      server.name,
      "url" in server
        ? { type: server.type, url: server.url, headers: toRecord(server.headers) }
        : { command: server.command, args: server.args, env: toRecord(server.env), cwd },
    ]),
  );
}
