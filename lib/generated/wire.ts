// Generated from the Rust source by `npm run types`.

/**
 * The options of `abort`.
 */
export type AbortOptions = {
  /**
   * With `tools`, the reply and the tool calls that are under way finish and are saved first.
   */
  after?: "tools";
};

/**
 * A kind of sub-agent. It never has more rights than its session.
 */
export type AgentDefinition = {
  /**
   * Tells the session's model when to use it.
   */
  description: string;
  /**
   * Replaces the base text of the session's system prompt.
   */
  systemPrompt?: string;
  /**
   * Default: the session's.
   */
  model?: ModelChoice;
  /**
   * Default: the session's, if the agent's model takes it.
   */
  effort?: ModelEffort;
  /**
   * Which of the session's tools it gets. A name may end in `*`. Default: all that a sub-agent can use.
   */
  tools?: Array<string>;
  /**
   * The lower of this and the session's holds.
   */
  permissionPreset?: PermissionPreset;
  /**
   * The most requests for one task. Default: the session's `maxTurns`.
   */
  maxTurns?: number;
};

/**
 * The options of an `AgentLoop` that are plain data.
 */
export type AgentLoopSettings = {
  /**
   * The folder that all chats work in.
   */
  workspace: string;
  /**
   * Where settings, sessions and memory are. Default: `LOOP_DATA_DIR`, else `~/.loop`.
   */
  agentDir?: string;
  /**
   * Stands in for `process.env`.
   */
  env?: Env;
  /**
   * A model, or the id of one of the default provider's. Default: the runtime's.
   */
  model?: NamedModel;
  /**
   * Default: that of the settings, else `read-only`.
   */
  permissionPreset?: PermissionPreset;
  /**
   * What is allowed, asked about and refused, whatever the preset.
   */
  rules?: PermissionRules;
  /**
   * Replaces the base text of the system prompt.
   */
  systemPrompt?: string;
  /**
   * Adds to the system prompt.
   */
  appendSystemPrompt?: string;
  /**
   * The IANA time zone, such as `Europe/Paris`, of the time that the model is told and of the jobs that it
   * schedules. Default: the host's.
   */
  timezone?: string;
  /**
   * The most requests for one message. Default: 40.
   */
  maxIterations?: number;
  /**
   * Default: 0.1.
   */
  temperature?: number;
  /**
   * The cap on the tokens of one reply. Default: 4,096.
   */
  maxTokens?: number;
  /**
   * How hard the model reasons. Default: as its provider has it.
   */
  reasoningEffort?: ModelEffort;
  /**
   * Past this many messages, the older half goes into long-term memory. Default: 100.
   */
  memoryWindow?: number;
  /**
   * `workspace` gives all chats one memory, so it is for a single owner. Default: `chat`.
   */
  memoryScope?: MemoryScope;
  /**
   * How many chats may be at work at once. Default: 32.
   */
  maxConcurrentChats?: number;
  /**
   * Short for `web.braveApiKey`.
   */
  braveApiKey?: string;
  /**
   * Short for `web.proxy`.
   */
  webProxy?: string;
  /**
   * For `web_fetch` and `web_search`.
   */
  web?: WebOptions;
  /**
   * For `bash`.
   */
  execConfig?: ExecConfig;
  /**
   * Keeps reads to the workspace. Default: `true`.
   */
  restrictToWorkspace?: boolean;
  /**
   * All chats share one connection to each.
   */
  mcpServers?: McpServers;
  /**
   * Who is heard on each channel, and what is sent to it.
   */
  channelsConfig?: ChannelsConfig;
};

/**
 * The protocol that a model is reached by.
 */
export type Api =
  | "openai-completions"
  | "openai-responses"
  | "anthropic-messages"
  | "google-generative-ai"
  | "bedrock-converse-stream"
  | "host";

/**
 * The host's answer. `allowed-session` also grants the request's `suggestedRule` for the rest of the session.
 * `deferred` ends the run with `APPROVAL_PENDING`, and leaves the request in the session to be answered later.
 */
export type ApprovalDecision = "allowed-once" | "allowed-session" | "rejected" | "deferred";

/**
 * A question of the host's own.
 */
export type ApprovalInput = {
  /**
   * The tool that asks.
   */
  toolName: string;
  /**
   * The call that it asks for, if there is one.
   */
  toolCallId?: string;
  /**
   * Why it asks, for the person who answers.
   */
  reason: string;
  /**
   * Default: a `host-tool` operation with no arguments.
   */
  operation?: ApprovalOperation;
};

/**
 * Exactly what an approval covers.
 */
export type ApprovalOperation =
  | { kind: "file-read"; target: string }
  | {
      kind: "file-write";
      target: string;
      /**
       * SHA-256 of the file now; `null` if there is none.
       */
      beforeDigest: string | null;
      /**
       * SHA-256 of the file afterwards; `null` if it is deleted.
       */
      afterDigest: string | null;
      diff: string;
    }
  | { kind: "shell"; command: string; cwd: string }
  | { kind: "shell-unrestricted"; command: string; cwd: string }
  | {
      kind: "process-input";
      /**
       * The background process that would get it.
       */
      id: string;
      /**
       * The command that started that process.
       */
      command: string;
      input: string;
      /**
       * Whether the process is in the sandbox.
       */
      confined: boolean;
    }
  | {
      kind: "network";
      host: string;
      port: number;
      /**
       * The whole URL. `web_fetch` always has one, and a command's encrypted connection has none.
       */
      url?: string;
    }
  | { kind: "mcp-tool"; server: string; tool: string; arguments: Record<string, unknown> }
  | { kind: "host-tool"; tool: string; arguments: Record<string, unknown> };

/**
 * How a request for approval ended.
 */
export type ApprovalOutcome =
  "allowed-once" | "allowed-session" | "rejected" | "deferred" | "cancelled" | "timed-out" | "unavailable";

/**
 * A question for the host: may this one operation go ahead?
 */
export type ApprovalRequest = {
  /**
   * Names it in the answer.
   */
  requestId: string;
  /**
   * The session that asks.
   */
  sessionId: string;
  /**
   * The tool that was called.
   */
  toolName: string;
  /**
   * The `id` of the model's call.
   */
  toolCallId: string;
  /**
   * Why it asks, for the person who answers.
   */
  reason: string;
  /**
   * What a yes allows.
   */
  operation: ApprovalOperation;
  /**
   * What `allowed-session` grants. Without it, that answer allows this one operation.
   */
  suggestedRule?: string;
};

/**
 * The answer to a request for approval.
 */
export type ApprovalResponse = {
  /**
   * The `sessionId` of the request.
   */
  sessionId: string;
  /**
   * The `requestId` of the request.
   */
  requestId: string;
  /**
   * The answer.
   */
  decision: ApprovalDecision;
  /**
   * With `rejected`: why, for the model.
   */
  reason?: string;
};

/**
 * The end of a request for approval.
 */
export type ApprovalResult = {
  /**
   * What was asked.
   */
  request: ApprovalRequest;
  /**
   * The answer, or why there was none.
   */
  outcome: ApprovalOutcome;
  /**
   * Why it was rejected, if the host said.
   */
  reason?: string;
};

export type AssistantCall =
  | { name: "busChanged" }
  | { name: "runJob"; job: CronListing }
  | { name: "approve"; request: ChatApprovalRequest }
  | { name: "progress"; call: number; text: string }
  | { name: "report"; error: ErrorData; sessionKey: string | null };

/**
 * One reply of the model.
 */
export type AssistantMessageFields = {
  /**
   * Its text, thinking and tool calls, in order.
   */
  content: Array<ContentBlock>;
  /**
   * The protocol that it came by.
   */
  api: string;
  /**
   * The id of the provider.
   */
  provider: string;
  /**
   * The id of the model.
   */
  model: string;
  /**
   * What the request used.
   */
  usage: Usage;
  /**
   * Why it ended.
   */
  stopReason: StopReason;
  /**
   * What went wrong, if it failed.
   */
  errorMessage?: string;
  /**
   * A digest of the request that it answered, if its thinking is valid only after that very request.
   */
  prefixDigest?: string;
  /**
   * In milliseconds since 1970.
   */
  timestamp: number;
};

/**
 * Whether requests carry a key.
 */
export type Authentication = "none" | "apiKey";

export type BudgetAccount = { limits: BudgetLimits; spent: Spend; reserved: Spend };

/**
 * The most that may be spent. What is left out has no limit.
 */
export type BudgetLimits = {
  /**
   * Input, output and cached tokens, summed over all requests.
   */
  maxTokens?: number;
  /**
   * Dollars, at the model's price.
   */
  maxCostUsd?: number;
};

/**
 * The options of `createReadTool`, `createBashTool`, `createEditTool` and `createWriteTool`.
 */
export type BuiltinToolOptions = {
  /**
   * Default: `read-only`. In a session, the default is the session's preset, and the lower of the two holds.
   */
  permissionPreset?: PermissionPreset;
  /**
   * Files and folders to treat like Loop's own storage: hidden, and never written unasked.
   */
  protectedPaths?: Array<string>;
};

/**
 * A provider that Loop knows by name.
 */
export type CatalogProvider = {
  /**
   * What `LOOP_AI_PROVIDER` and a model's `provider` call it.
   */
  id: string;
  /**
   * The display name.
   */
  name: string;
  /**
   * The protocol that it speaks.
   */
  api: Api;
  /**
   * Its default endpoint. That of a cloud has a part in capitals, which comes from the environment.
   */
  baseUrl: string;
  /**
   * The variables that may hold its key, in order; none if it needs no key.
   */
  keyVariables: Array<string>;
  /**
   * `null` where you have to name a model.
   */
  defaultModel: string | null;
  /**
   * The models whose limits Loop knows.
   */
  models: Array<Model>;
};

/**
 * The rules of one channel. In a list, `*` stands for everyone.
 */
export type ChannelRules = {
  /**
   * The senders that are heard. Default: all that you publish.
   */
  allowFrom?: Array<string>;
  /**
   * The chats that the `message` tool may write to from another chat. Default: none.
   */
  allowTo?: Array<string>;
};

/**
 * What goes to channels besides replies, and each channel's rules under its name.
 */
export type ChannelsConfig = {
  /** Sends what the model says between tool calls. Default: `true`. */
  sendProgress?: boolean;
  /** Sends a line for each tool call. Default: `false`. */
  sendToolHints?: boolean;
  /** The rules of the channel with this name. */
  [channel: string]: ChannelRules | boolean | undefined;
};

/**
 * A request for approval, and the chat that it comes from.
 */
export type ChatApprovalRequest = {
  /**
   * Names it in the answer.
   */
  requestId: string;
  /**
   * The session that asks.
   */
  sessionId: string;
  /**
   * The tool that was called.
   */
  toolName: string;
  /**
   * The `id` of the model's call.
   */
  toolCallId: string;
  /**
   * Why it asks, for the person who answers.
   */
  reason: string;
  /**
   * What a yes allows.
   */
  operation: ApprovalOperation;
  /**
   * What `allowed-session` grants. Without it, that answer allows this one operation.
   */
  suggestedRule?: string;
  /**
   * Names the conversation.
   */
  sessionKey: string;
  /**
   * The chat's channel.
   */
  channel: string;
  /**
   * The chat, within its channel.
   */
  chatId: string;
};

/**
 * The options of `close`.
 */
export type CloseOptions = {
  /**
   * Gives up the messages that a failed save left in memory.
   */
  discard?: boolean;
};

/**
 * The sessions of one workspace, and the folder or store that holds them.
 */
export type Collection = {
  cwd?: string;
  /**
   * For a session in memory, this and `store` are both left out.
   */
  sessionDir?: string;
  store?: StoreLink;
};

/**
 * A summary that stands in, for the model, for the messages before `firstKeptMessageIndex`.
 */
export type Compaction = {
  /**
   * What the model wrote of those messages.
   */
  summary: string;
  /**
   * The index of the first message that is still sent as it is.
   */
  firstKeptMessageIndex: number;
  /**
   * What the model gets beside the summary: the files that it has touched, and the skills that it had loaded.
   */
  carriedOver?: string;
};

/**
 * A piece of a message. Signatures are opaque data that a provider needs back.
 */
export type ContentBlock =
  | { type: "text"; text: string; textSignature?: string }
  | {
      type: "image";
      /**
       * Base64.
       */
      data: string;
      mimeType: string;
    }
  | {
      type: "file";
      /**
       * Base64.
       */
      data: string;
      mimeType: string;
      name?: string;
      /**
       * What a model gets that can't take the file itself. Loop fills it in.
       */
      text?: string;
      /**
       * The number of pages of a PDF. Loop fills it in.
       */
      pages?: number;
    }
  | { type: "thinking"; thinking: string; thinkingSignature?: string; redacted?: boolean }
  | ({ type: "toolCall" } & ToolCall);

/**
 * How full the model's context is, in tokens.
 */
export type ContextBudget = {
  /**
   * The most tokens of a request and its reply together.
   */
  contextWindow: number;
  /**
   * The estimated size of the next request.
   */
  inputTokens: number;
  /**
   * The size past which the history is compacted.
   */
  inputLimit: number;
};

export type Control =
  { type: "call"; id: number; call: HostCall } | { type: "cancel"; id: number } | { type: "follow_up" };

/**
 * Dollars spent.
 */
export type Cost = {
  /**
   * For input that the cache has no part in.
   */
  input: number;
  /**
   * For output, reasoning included.
   */
  output: number;
  /**
   * For input read from the provider's cache.
   */
  cacheRead: number;
  /**
   * For input written to the provider's cache.
   */
  cacheWrite: number;
  /**
   * The sum of the others.
   */
  total: number;
};

/**
 * A message that a chat gets on a schedule.
 */
export type CronJobInput = {
  /**
   * Default: a new one.
   */
  id?: string;
  /**
   * A label for people.
   */
  name?: string;
  /**
   * When it runs.
   */
  schedule: CronSchedule;
  /**
   * What the assistant is told when the time comes.
   */
  message: string;
  /**
   * Default: `cli`.
   */
  channel?: string;
  /**
   * Default: `direct`.
   */
  chatId?: string;
  /**
   * Default: `channel:chatId`.
   */
  sessionKey?: string;
  /**
   * Default: `true`.
   */
  enabled?: boolean;
  /**
   * The time that the next run is counted from. Default: now.
   */
  since?: number;
  /**
   * When it last ran, in milliseconds since 1970.
   */
  lastRunAt?: number;
  /**
   * Why the last run failed, if it did.
   */
  lastError?: string;
};

/**
 * A job, and when it runs next.
 */
export type CronListing = {
  /**
   * Left out while it is disabled.
   */
  nextRunAt?: number;
  /**
   * Default: a new one.
   */
  id?: string;
  /**
   * A label for people.
   */
  name?: string;
  /**
   * When it runs.
   */
  schedule: CronSchedule;
  /**
   * What the assistant is told when the time comes.
   */
  message: string;
  /**
   * Default: `cli`.
   */
  channel?: string;
  /**
   * Default: `direct`.
   */
  chatId?: string;
  /**
   * Default: `channel:chatId`.
   */
  sessionKey?: string;
  /**
   * Default: `true`.
   */
  enabled?: boolean;
  /**
   * The time that the next run is counted from. Default: now.
   */
  since?: number;
  /**
   * When it last ran, in milliseconds since 1970.
   */
  lastRunAt?: number;
  /**
   * Why the last run failed, if it did.
   */
  lastError?: string;
};

/**
 * Once, at an interval, or by a cron expression in an IANA time zone, which is UTC by default.
 */
export type CronSchedule =
  | {
      /**
       * Milliseconds since the Unix epoch, a `Date`, or an ISO time with its offset. It comes back as a number.
       */
      at: number | string | Date;
    }
  | {
      /**
       * Counted from when the job was added or enabled.
       */
      everyMs: number;
    }
  | {
      /**
       * Five fields, or six with seconds first.
       */
      cron: string;
      /**
       * Such as `Europe/Paris`.
       */
      tz?: string;
    };

/**
 * A server that speaks one of Loop's protocols.
 */
export type CustomProvider = {
  /**
   * The provider's id, which its models have as `provider`.
   */
  id: string;
  kind?: "custom";
  /**
   * The display name.
   */
  name?: string;
  /**
   * Its endpoint, such as `http://127.0.0.1:8080/v1`.
   */
  baseUrl: string;
  /**
   * The protocol that it speaks.
   */
  api: Exclude<Api, "host">;
  /**
   * Default: `apiKey` if a key or its variable is given.
   */
  authentication?: Authentication;
  /**
   * The key itself, or a function that is called for each request.
   */
  apiKey?: string | (() => string | Promise<string>);
  /**
   * The variable that holds the key.
   */
  apiKeyEnv?: string;
  /**
   * Sent with every request. A function is called for each request.
   */
  headers?: Record<string, string> | (() => Record<string, string> | Promise<Record<string, string>>);
  /**
   * How it departs from that protocol.
   */
  dialect?: ProviderDialect;
  /**
   * The first is the default.
   */
  models: Array<ModelConfig>;
};

/**
 * Something that permissions refused.
 */
export type Denial = {
  /**
   * The tool that was called.
   */
  toolName: string;
  /**
   * The `id` of the model's call.
   */
  toolCallId: string;
  /**
   * Why it was refused.
   */
  reason: string;
};

/**
 * The options of `processDirect` that are plain data.
 */
export type DirectSettings = {
  /**
   * Names the conversation. Default: `channel:chatId`, which is `cli:direct`.
   */
  sessionKey?: string;
  /**
   * Default: `cli`.
   */
  channel?: string;
  /**
   * Default: `direct`.
   */
  chatId?: string;
};

/**
 * `reasoning` is `{ effort }`; `thinking` is a switch beside `reasoning_effort`.
 */
export type EffortField = "reasoning_effort" | "reasoning" | "thinking";

/**
 * Environment variables. An empty one counts as unset.
 */
export type Env = Record<string, string | undefined>;

/**
 * What went wrong, as a stable name to branch on.
 */
export type ErrorCode =
  | "INVALID_ARGUMENT"
  | "INVALID_SETTINGS"
  | "MISSING_CREDENTIALS"
  | "MODEL_UNAVAILABLE"
  | "PROVIDER_ERROR"
  | "CONTEXT_BUDGET_EXCEEDED"
  | "NOTHING_TO_COMPACT"
  | "PERMISSION_DENIED"
  | "SANDBOX_UNAVAILABLE"
  | "APPROVAL_PENDING"
  | "SESSION_BUSY"
  | "SESSION_CLOSED"
  | "SESSION_LOCKED"
  | "SESSION_CORRUPT"
  | "SESSION_NOT_FOUND"
  | "SESSION_VERSION"
  | "SAVE_FAILED"
  | "MAX_TURNS"
  | "NO_PROGRESS"
  | "BUDGET_EXCEEDED"
  | "NO_CHECKPOINT"
  | "REWIND_CONFLICT"
  | "REWIND_INCOMPLETE"
  | "ABORTED"
  | "INVALID_OUTPUT"
  | "TOOL_FAILED"
  | "HOST_ERROR"
  | "IO_ERROR"
  | "INTERNAL";

/**
 * A failure, as it crosses into JavaScript.
 */
export type ErrorData = {
  code: ErrorCode;
  message: string;
  /**
   * The lower-level failure behind this one.
   */
  cause?: string;
  /**
   * A provider's HTTP status.
   */
  status?: number;
  /**
   * Whether the same request may succeed later.
   */
  retryable: boolean;
  /**
   * Names a value that the host's code threw, so that the host gets that very value back as the cause.
   */
  thrown?: number;
};

/**
 * How `bash` runs commands.
 */
export type ExecConfig = {
  /**
   * The most seconds for a command, whatever the model asks for. Without it a command has 60, and may ask for 600.
   */
  timeout?: number;
  /**
   * Folders for the end of `PATH`, joined by `:`.
   */
  pathAppend?: string;
};

/**
 * One file or link that a prompt changed.
 */
export type FileDiff = {
  /**
   * From the workspace.
   */
  path: string;
  /**
   * What happened to it.
   */
  status: FileStatus;
  /**
   * A unified diff, with git's headers. Secrets in it are masked.
   */
  patch: string;
  /**
   * Set if someone else may have made the change: another session was writing too, or the process was killed.
   */
  uncertain?: boolean;
};

/**
 * What a prompt did to a file.
 */
export type FileStatus = "added" | "modified" | "deleted";

export type Finished = { result: RunSummary; error: ErrorData | null };

/**
 * One call of a hook, with what the hook is shown.
 */
export type Hook =
  | { name: "beforeToolCall"; call: ToolCallInfo }
  | { name: "afterToolCall"; call: ToolCallInfo; result: ToolOutput }
  | { name: "beforeRequest"; request: RequestInfo }
  | { name: "beforeFinish"; text: string }
  | { name: "checkOutput"; value: unknown };

/**
 * Describes the options that can't cross as plain data, such as tools, hooks and the store.
 */
export type HostBindings = {
  tools?: Array<ToolEntry>;
  hooks?: Record<string, boolean>;
  settings?: Settings;
  inMemory: boolean;
  store?: StoreLink;
  node: string;
  bare?: boolean;
};

export type HostCall =
  | { method: "tool"; call: ToolCallInfo; sessionId: string; sessionKey: string | null }
  | { method: "needsApproval"; call: ToolCallInfo }
  | { method: "hook"; hook: Hook }
  | { method: "store"; call: StoreCall }
  | { method: "assistant"; call: AssistantCall }
  | { method: "credential"; argument: unknown }
  | { method: "stream"; model: Model; request: ModelRequest };

/**
 * What someone said to the assistant.
 */
export type InboundMessage = {
  /**
   * Such as `telegram`. It has no `:` in it.
   */
  channel: string;
  /**
   * Who said it, as `allowFrom` names them. The model is told.
   */
  senderId: string;
  /**
   * The chat, within its channel.
   */
  chatId: string;
  /**
   * The text.
   */
  content: string;
  /**
   * Paths and URLs. The model is shown local images and `data:` images, and told of the rest.
   */
  media?: Array<string>;
  /**
   * Comes back with the reply. Its `messageId` becomes the reply's `replyTo`.
   */
  metadata?: Record<string, unknown>;
  /**
   * Names the conversation. Default: `channel:chatId`.
   */
  sessionKey?: string;
};

/**
 * The skills that were found, and the files that were left out.
 */
export type LoadedContext = { skills: Array<Skill>; skipped: Array<SkippedFile> };

/**
 * One saved session.
 */
export type Location =
  | { path: string }
  | { keyed: { collection: Collection; sessionKey: string } }
  | { id: { collection: Collection; sessionId: string } };

/**
 * Dollars per million tokens, for requests with more than `above` tokens of input.
 */
export type LongInputPrice = {
  /**
   * The tokens of input past which these prices hold.
   */
  above: number;
  /**
   * For input that is neither read from the cache nor written to it.
   */
  input: number;
  /**
   * For output, reasoning included.
   */
  output: number;
  /**
   * For input read from the provider's cache.
   */
  cacheRead: number;
  /**
   * For input written to the provider's cache.
   */
  cacheWrite: number;
};

/**
 * OAuth for one server. With `authorize`, a user signs in. Without it, the client signs in as itself.
 */
export type McpAuth = {
  /**
   * Shows the user the sign-in page at `url`, and gives the whole URL that the browser is then redirected to.
   */
  authorize?: (url: string) => string | URL | Promise<string | URL>;
  /**
   * Where the browser is redirected to. It goes with `authorize`.
   */
  redirectUrl?: string;
  /**
   * Gives the text that `save` last got, if any. Default: the sign-in lasts as long as the connection's manager.
   */
  load?: () => string | null | undefined | Promise<string | null | undefined>;
  /**
   * Keeps the tokens and the client's registration. The text is a secret.
   */
  save?: (text: string) => void | Promise<void>;
  /**
   * The id of a client that is registered already. Default: Loop registers one.
   */
  clientId?: string;
  /**
   * The secret of `clientId`.
   */
  clientSecret?: string;
  /**
   * The URL of the client's metadata document, which is its id wherever such ids are supported.
   */
  clientMetadataUrl?: string;
  /**
   * The name under which Loop registers a client. Default: `Loop`.
   */
  clientName?: string;
  /**
   * The only authorization server to use. Default: the one that the MCP server names.
   */
  issuer?: string;
  /**
   * Default: those that the server asks for.
   */
  scopes?: Array<string>;
  /**
   * Gives more fields for the token request of a client that signs in as itself, such as a signed
   * `client_assertion` or another `grant_type`.
   */
  tokenParams?: (server: {
    issuer: string;
    tokenEndpoint: string;
    resource: string;
  }) => Record<string, string> | Promise<Record<string, string>>;
};

/**
 * The options of `McpManager`.
 */
export type McpManagerOptions = {
  /**
   * Stands in for `process.env`.
   */
  env?: Env;
  /**
   * The workspace, for servers with `roots` or `sandbox`. Default: the process's folder, or the file's.
   */
  cwd?: string;
  /**
   * What servers with `sandbox` may do. A function is asked before each use of such a server, which restarts if
   * the value has changed. Default, and if the function fails: `read-only`.
   */
  permissionPreset?: PermissionPreset | (() => PermissionPreset | Promise<PermissionPreset>);
  /**
   * Widens or narrows that.
   */
  sandbox?: SandboxOptions;
  /**
   * The values of a file's `${input:id}` variables.
   */
  inputs?: Record<string, string>;
  /**
   * OAuth by server name, since a file can't hold functions.
   */
  auth?: { [key in string]: McpAuth };
};

/**
 * A prompt that an MCP server offers to users.
 */
export type McpPrompt = {
  /**
   * The server's name.
   */
  server: string;
  /**
   * What `getPrompt` takes.
   */
  name: string;
  /**
   * What it is for.
   */
  description?: string;
  /**
   * What it can be given.
   */
  arguments: Array<McpPromptArgument>;
};

/**
 * An argument of a prompt.
 */
export type McpPromptArgument = {
  /**
   * Its name.
   */
  name: string;
  /**
   * What it is for.
   */
  description?: string;
  /**
   * Whether it must be given.
   */
  required: boolean;
};

/**
 * A resource of an MCP server, or a template for the URIs of many.
 */
export type McpResource = {
  /**
   * The server's name.
   */
  server: string;
  /**
   * What `readResource` takes. A template has `uriTemplate` in its place.
   */
  uri?: string;
  /**
   * An RFC 6570 template.
   */
  uriTemplate?: string;
  /**
   * For people.
   */
  name: string;
  /**
   * What it holds.
   */
  description?: string;
  /**
   * Its media type.
   */
  mimeType?: string;
};

/**
 * A part of a resource, with `text` or a `blob`.
 */
export type McpResourceContent = {
  /**
   * The part's own URI.
   */
  uri: string;
  /**
   * Its media type.
   */
  mimeType?: string;
  /**
   * Its text.
   */
  text?: string;
  /**
   * Its bytes, in base64.
   */
  blob?: string;
};

/**
 * An MCP server: a `command` to start, or a `url` to connect to.
 */
export type McpServerConfig = {
  /**
   * Default: `stdio` with a `command`, `http` with a `url`.
   */
  type?: McpTransport;
  /**
   * A program on `PATH`, or a path. No shell reads it.
   */
  command?: string;
  /**
   * The arguments of `command`.
   */
  args?: Array<string>;
  /**
   * Added to the few variables that every server gets.
   */
  env?: Record<string, string | undefined>;
  /**
   * A dotenv file with more variables. Those of `env` win.
   */
  envFile?: string;
  /**
   * Default: the process's folder, or that of the file; with `sandbox`, the workspace.
   */
  cwd?: string;
  /**
   * The endpoint of a server over HTTP.
   */
  url?: string;
  /**
   * Sent with every request to `url`, as a bearer token. A function is called for each request.
   */
  apiKey?: string | (() => string | Promise<string>);
  /**
   * Sent with every request to `url`. A function is called for each request.
   */
  headers?: Record<string, string> | (() => Record<string, string> | Promise<Record<string, string>>);
  /**
   * OAuth, for a `url`.
   */
  auth?: McpAuth;
  /**
   * The tools to keep: the server's own names, or patterns such as `get_*`. Default: all.
   */
  tools?: Array<string>;
  /**
   * `false` sends this server's schemas with each request, however large they are. Default: `true`.
   */
  toolSearch?: boolean;
  /**
   * Offers the workspace as the server's root. Some servers then replace their allowed folders with it.
   */
  roots?: boolean;
  /**
   * Confines a `command` as the shell's commands are, and starts it in the workspace.
   */
  sandbox?: boolean;
  /**
   * How long a call may go without an answer or a report of progress. Default: 120,000.
   */
  timeoutMs?: number;
  /**
   * How long after its start requests to the model wait for this server. Default: 5,000.
   */
  waitMs?: number;
  /**
   * Leaves the server out.
   */
  disabled?: boolean;
};

/**
 * An MCP server at one moment.
 */
export type McpServerStatus = {
  /**
   * Its name in the configuration.
   */
  name: string;
  /**
   * How it stands.
   */
  status: McpState;
  /**
   * The names that the model knows its tools by.
   */
  tools: Array<string>;
  /**
   * Why it last failed, until it connects again.
   */
  error?: string;
};

/**
 * MCP servers by name.
 */
export type McpServers = { [key in string]: McpServerConfig };

/**
 * How an MCP server stands.
 */
export type McpState = "connecting" | "connected" | "failed" | "closed";

/**
 * `http` is streamable HTTP, and `sse` the transport that it replaced.
 */
export type McpTransport = "stdio" | "http" | "sse";

/**
 * Who shares a long-term memory.
 */
export type MemoryScope = "chat" | "workspace";

/**
 * One entry of a conversation.
 */
export type Message =
  | ({ role: "user" } & UserMessageFields)
  | ({ role: "assistant" } & AssistantMessageFields)
  | ({ role: "toolResult" } & ToolResultMessageFields);

/**
 * The options of a `MessageBus`.
 */
export type MessageBusOptions = {
  /**
   * How many messages each direction holds before publishing waits. Default: 1,000.
   */
  capacity?: number;
};

/**
 * The events about messages. JavaScript makes `message_start`, `message_update` and `message_end` of them.
 */
export type MessageEvent =
  | { type: "draft_start"; message: Message }
  | { type: "block_start"; index: number; block: ContentBlock }
  | { type: "block_end"; index: number }
  | { type: "delta"; index: number; text: string }
  | { type: "saved"; message: Message }
  | { type: "result_saved"; message: Message };

/**
 * A kind of input.
 */
export type Modality = "text" | "image" | "pdf";

/**
 * A model that a runtime can reach. Limits are in tokens.
 */
export type Model = {
  /**
   * The id of its provider.
   */
  provider: string;
  /**
   * Its id at that provider.
   */
  id: string;
  /**
   * The display name.
   */
  name: string;
  /**
   * The protocol that it is reached by.
   */
  api: Api;
  /**
   * The most tokens of a request and its reply together.
   */
  contextWindow: number;
  /**
   * The most tokens of one reply.
   */
  maxTokens: number;
  /**
   * The kinds of input that the model takes.
   */
  input: Array<Modality>;
  /**
   * Whether it can think before it answers.
   */
  reasoning: boolean;
  /**
   * The efforts that it takes besides `default`.
   */
  efforts: Array<ModelEffort>;
  /**
   * `null` where the price is unknown.
   */
  cost: ModelPrice | null;
};

/**
 * A model from a runtime, or just its name. Limits given here replace the runtime's.
 */
export type ModelChoice = {
  /**
   * The id of its provider.
   */
  provider: string;
  /**
   * Its id at that provider.
   */
  id: string;
  /**
   * The most tokens of a request and its reply together.
   */
  contextWindow?: number;
  /**
   * The most tokens of one reply.
   */
  maxTokens?: number;
};

/**
 * A model of a provider that you describe yourself. What you leave out gets a cautious value.
 */
export type ModelConfig = {
  /**
   * The model's id in requests.
   */
  id: string;
  /**
   * The display name. Default: its id.
   */
  name?: string;
  /**
   * The most tokens of a request and its reply together. Default: 128,000.
   */
  contextWindow?: number;
  /**
   * The most tokens of one reply. Default: 8,192, or a quarter of the window if that is less.
   */
  maxTokens?: number;
  /**
   * The kinds of input that the model takes. Default: text and images. Without `pdf`, it gets a PDF's text.
   */
  input?: Array<Modality>;
  /**
   * Whether it can think before it answers. Default: whether `efforts` is given.
   */
  reasoning?: boolean;
  /**
   * Default: `low`, `medium` and `high`, if it reasons.
   */
  efforts?: Array<ModelEffort>;
  /**
   * Its price. Default: unknown.
   */
  cost?: ModelPrice;
  /**
   * Where this model departs from its provider's dialect.
   */
  dialect?: ProviderDialect;
};

/**
 * How hard a model reasons. `default` leaves it to the provider.
 */
export type ModelEffort = "default" | "off" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";

/**
 * Dollars per million tokens.
 */
export type ModelPrice = {
  /**
   * For input that is neither read from the cache nor written to it.
   */
  input: number;
  /**
   * For output, reasoning included.
   */
  output: number;
  /**
   * For input read from the provider's cache.
   */
  cacheRead: number;
  /**
   * For input written to the provider's cache.
   */
  cacheWrite: number;
  /**
   * The price of a whole request once its input is long.
   */
  long?: LongInputPrice;
};

/**
 * Names a model.
 */
export type ModelRef = {
  /**
   * The id of its provider.
   */
  provider: string;
  /**
   * Its id at that provider.
   */
  id: string;
};

/**
 * What a model is asked.
 */
export type ModelRequest = {
  /**
   * The instructions that come before the conversation.
   */
  systemPrompt: string;
  /**
   * The tools that the model may call.
   */
  tools: Array<ToolSpec>;
  /**
   * The conversation, oldest first.
   */
  messages: Array<Message>;
  /**
   * How hard the model should reason.
   */
  effort: ModelEffort;
  /**
   * The cap on output tokens, where it is to be lower than the model's own.
   */
  maxTokens?: number;
  /**
   * Left out unless the session sets it.
   */
  temperature?: number;
  /**
   * The JSON Schema that the last reply must fit, if the prompt asks for typed output.
   */
  output?: Record<string, unknown>;
  /**
   * The same for all requests of a conversation.
   */
  sessionId: string;
};

/**
 * The model that a session uses.
 */
export type ModelSelection = {
  /**
   * The id of its provider.
   */
  provider: string;
  /**
   * Its id at that provider.
   */
  id: string;
  /**
   * How hard it reasons.
   */
  effort?: ModelEffort;
};

/**
 * A model, or just its id.
 */
export type NamedModel = string | ModelChoice;

export type Opening =
  | { create: Collection }
  | { continueRecent: Collection }
  | { open: Location }
  | { fork: { source: Location; atMessage?: number } };

/**
 * What the assistant says to a chat.
 */
export type OutboundMessage = {
  /**
   * The channel that is to deliver it.
   */
  channel: string;
  /**
   * The chat, within its channel.
   */
  chatId: string;
  /**
   * The text.
   */
  content: string;
  /**
   * The `metadata.messageId` of the message that it answers.
   */
  replyTo?: string;
  /**
   * Paths of files to send along.
   */
  media?: Array<string>;
  /**
   * The inbound message's metadata, and the flags `_interim` (not the reply), `_progress`, `_toolHint`, `_error`.
   */
  metadata?: Record<string, unknown>;
};

/**
 * How much an agent may do without asking.
 */
export type PermissionPreset = "read-only" | "workspace-write" | "danger-full-access";

/**
 * Rules such as `bash(git push *)`, `read(*.pem)`, `edit(docs/**)`, `network(*.github.com)` and `mcp_tracker_*`.
 * Deny beats ask, and ask beats allow.
 */
export type PermissionRules = {
  /**
   * What goes ahead where the preset would ask.
   */
  allow?: Array<string>;
  /**
   * What needs approval under every preset.
   */
  ask?: Array<string>;
  /**
   * What is refused under every preset.
   */
  deny?: Array<string>;
};

/**
 * A plan is `ready` until it is accepted or skipped, or until new input or a change of mode supersedes it.
 */
export type PlanStatus = "ready" | "superseded" | "accepted" | "skipped";

/**
 * A background process at one moment.
 */
export type ProcessInfo = {
  /**
   * `p1`, `p2` and so on.
   */
  id: string;
  /**
   * The command that started it.
   */
  command: string;
  /**
   * Whether it runs in the sandbox.
   */
  confined: boolean;
  /**
   * How it stands.
   */
  status: ProcessStatus;
  /**
   * Known if it exited, and had left nothing running.
   */
  exitCode?: number;
  /**
   * The TCP ports that it listens on.
   */
  ports: Array<ProcessPort>;
};

/**
 * A port that a background process listens on.
 */
export type ProcessPort = {
  /**
   * As the session's commands know it.
   */
  port: number;
  /**
   * Where the host reaches it, with `sandbox.publish`.
   */
  url?: string;
};

/**
 * How a background process stands: `exited` if it ended by itself, and `stopped` if Loop ended it.
 */
export type ProcessStatus = "running" | "exited" | "stopped";

/**
 * The options of one prompt that are plain data.
 */
export type PromptSettings = {
  /**
   * Makes the prompt safe to send again: if the session has one with this id, it is continued or its answer
   * is given back.
   */
  id?: string;
  /**
   * The names of skills whose text goes to the model with this prompt.
   */
  skills?: Array<string>;
  /**
   * Sets the session's mode first, for this prompt and the later ones.
   */
  mode?: SessionMode;
};

/**
 * How a host departs from the plainest form of its protocol.
 */
export type ProviderDialect = {
  /**
   * Chat Completions: name the output cap `max_completion_tokens`, not `max_tokens`. Default: false.
   */
  maxCompletionTokens?: boolean;
  /**
   * Chat Completions: ask for usage with `stream_options`. Default: true.
   */
  streamOptions?: boolean;
  /**
   * Whether `temperature` may be sent. Default: true.
   */
  temperature?: boolean;
  /**
   * Send `prompt_cache_key`. Default: on Responses only.
   */
  cacheKey?: boolean;
  /**
   * The header that carries the session's id, for a host that routes requests to its caches by one. Default: none.
   */
  sessionHeader?: string;
  /**
   * Set cache markers. Default: on Anthropic Messages, and for Claude on Bedrock.
   */
  cacheMarkers?: boolean;
  /**
   * Responses: ask for encrypted reasoning. Default: true.
   */
  encryptedReasoning?: boolean;
  /**
   * Responses: ask for a summary of the reasoning whenever an effort is set. Default: true.
   */
  reasoningSummary?: boolean;
  /**
   * Claude and Gemini: set effort by name, not as a budget of tokens. Default: for Gemini 3 and later.
   */
  adaptiveThinking?: boolean;
  /**
   * Chat Completions, and Bedrock's models other than Claude: where effort goes. Default: `reasoning_effort`.
   */
  effortField?: EffortField;
  /**
   * Chat Completions and Bedrock: when and how reasoning is sent back. Default: `received`.
   */
  replayReasoning?: ReasoningReplay;
  /**
   * Tool-call ids are exactly nine letters or digits. Default: false.
   */
  shortCallIds?: boolean;
  /**
   * Chat Completions and Bedrock: a user message may follow neither another nor a tool result. Default: false.
   */
  strictRoles?: boolean;
  /**
   * Chat Completions: the thought signature for calls that another model made.
   */
  foreignSignature?: string;
  /**
   * Anthropic Messages: use the URL and the body that Vertex AI wants. Default: false.
   */
  vertex?: boolean;
  /**
   * The model is a Claude, whose limits and fields then apply. Default: whether its id has `claude` in it.
   */
  claude?: boolean;
  /**
   * Thinking is valid only after the system prompt, tools and messages that it first followed, and is left out
   * once they change. Default: for Claude, and on Anthropic Messages and Bedrock.
   */
  boundThinking?: boolean;
  /**
   * The model can be held to an output schema in a request that has tools. Default: false.
   */
  structuredOutput?: boolean;
  /**
   * Anthropic Messages and Responses: a tool that `tool_search` loads is declared where it was found, which keeps
   * the cache. Default: for Claude 4.5 and GPT-5.4, and later ones.
   */
  deferredTools?: boolean;
  /**
   * The most images in a request. Older ones are left out. Default: the protocol's usual limit.
   */
  maxImages?: number;
  /**
   * The most bytes of one image, in base64. Default: the protocol's usual limit.
   */
  maxImageBytes?: number;
  /**
   * The most pixels on an image's longer side. Default: the protocol's usual limit.
   */
  maxImageSide?: number;
  /**
   * The most pages of PDFs in a request. Older PDFs go as text. Default: the protocol's usual limit.
   */
  maxPdfPages?: number;
  /**
   * The most bytes of a request. Older images and PDFs make room. Default: the protocol's usual limit.
   */
  maxRequestBytes?: number;
  /**
   * The most tools in a request. The last ones are left out. Default: the protocol's usual limit.
   */
  maxTools?: number;
};

export type QueueEdit =
  | { action: "add"; content: UserContent }
  | { action: "edit"; id: string; content: UserContent }
  | { action: "steer"; id: string }
  | { action: "move"; id: string; beforeId: string | null }
  | { action: "delete"; id: string };

/**
 * Input that waits for the running task.
 */
export type QueuedInput = {
  /**
   * What `enqueue` gave.
   */
  id: string;
  /**
   * The prompt.
   */
  content: UserContent;
  /**
   * Whether it goes in after the current tool batch, and not after the task.
   */
  steering: boolean;
};

/**
 * `received` uses the field that it came in; `always` puts `reasoning_content` on every reply, even if empty;
 * `content` puts a `thinking` part in the reply's content, as Mistral does.
 */
export type ReasoningReplay = "never" | "received" | "always" | "content";

/**
 * A piece of a reply, from a provider that you write. A signature is saved with its block, and comes back in later
 * requests. It ends a text or thinking block, so it goes on that block's last chunk, which may be empty.
 */
export type ReplyChunk =
  | { type: "text"; text: string; textSignature?: string }
  | {
      type: "thinking";
      thinking: string;
      thinkingSignature?: string;
      /**
       * With a signature: the thinking is encrypted, and the signature is all that there is of it.
       */
      redacted?: boolean;
    }
  | { type: "toolCall"; id?: string; name: string; arguments: Record<string, unknown>; thoughtSignature?: string }
  | { type: "usage"; usage: Partial<Usage> }
  | { type: "length" };

/**
 * What `beforeRequest` changes, for that request alone.
 */
export type RequestChange = {
  /**
   * Another model of the session's runtime.
   */
  model?: ModelChoice;
  /**
   * Replaces the whole system prompt.
   */
  systemPrompt?: string;
  /**
   * Replaces the conversation. Each tool call must still be followed by its result.
   */
  messages?: Array<Message>;
  /**
   * The tools to offer. A call to any other is refused.
   */
  tools?: Array<ToolSpec>;
};

/**
 * A request, as `beforeRequest` sees it.
 */
export type RequestInfo = {
  /**
   * What it is for.
   */
  purpose: RequestPurpose;
  /**
   * The name of the sub-agent that asks, if one does.
   */
  agent?: string;
  /**
   * The model that would be asked.
   */
  model: Model;
  /**
   * The instructions that come before the conversation.
   */
  systemPrompt: string;
  /**
   * The conversation, oldest first.
   */
  messages: Array<Message>;
  /**
   * The tools that the model may call.
   */
  tools: Array<ToolSpec>;
};

/**
 * What a request was for.
 */
export type RequestPurpose = "reply" | "compaction" | "title" | "memory";

/**
 * A file or link that a rewind put back.
 */
export type RestoredFile = {
  /**
   * From the workspace.
   */
  path: string;
  /**
   * What the prompts had done to it.
   */
  status: FileStatus;
};

/**
 * When to try a request again, and when to give up on it.
 */
export type RetryOptions = {
  /**
   * Default: 4.
   */
  maxRetries?: number;
  /**
   * How long a provider may stay silent. Default: 300,000.
   */
  idleTimeoutMs?: number;
};

/**
 * The options of `rewind`.
 */
export type RewindOptions = {
  /**
   * How many prompts to take back. Default: 1.
   */
  prompts?: number;
  /**
   * Takes back the prompt that was given this `id`, and all later ones. It excludes `prompts`.
   */
  to?: string;
  /**
   * Files and folders to leave as they are. With `.`, only the conversation is taken back, which needs no checkpoints.
   */
  keep?: Array<string>;
  /**
   * Also overwrites what someone else has changed, and takes back prompts whose files were not recorded.
   */
  force?: boolean;
};

/**
 * What a rewind did.
 */
export type RewindResult = {
  /**
   * The text of the earliest prompt that was taken back.
   */
  prompt: string;
  /**
   * The files and links that were put back, each with what the prompts had done to it.
   */
  files: Array<RestoredFile>;
  /**
   * What the prompts are known to have changed, and was not put back.
   */
  skipped: Array<SkippedPath>;
  /**
   * A folder with every file that was overwritten or removed, under its own path. Closing the session keeps it.
   */
  backup?: string;
};

/**
 * The events that reach listeners as they are.
 */
export type RunEvent =
  | { type: "turn_start" }
  | { type: "turn_end" }
  | { type: "tool_execution_start"; toolCallId: string; toolName: string; args: Record<string, unknown> }
  | {
      type: "tool_execution_update";
      toolCallId: string;
      toolName: string;
      /**
       * What the tool printed since the last update. For a tool of your own it is `value`, if that is a string.
       */
      output: string;
      /**
       * What a tool of your own passed to `update`, or yielded.
       */
      value?: unknown;
    }
  | { type: "tool_execution_end"; toolCallId: string; toolName: string; result: ToolOutput; isError: boolean }
  | { type: "approval_requested"; request: ApprovalRequest }
  | { type: "approval_resolved"; result: ApprovalResult }
  | { type: "user_input_requested"; request: UserInputRequest }
  | { type: "user_input_resolved"; result: UserInputResult }
  | { type: "retry"; attempt: number; delayMs: number; cause: string }
  | { type: "request_adjusted"; reason: string }
  | { type: "model_fallback"; from: ModelRef; to: ModelRef; cause: string }
  | {
      type: "usage";
      purpose: RequestPurpose;
      provider: string;
      model: string;
      usage: Usage;
      /**
       * Whether Loop had to estimate it, because the provider reported no final usage.
       */
      estimated: boolean;
    }
  | { type: "context_budget"; contextBudget: ContextBudget }
  | { type: "compaction"; compaction: Compaction }
  | { type: "permission_changed"; permissionPreset: PermissionPreset }
  | { type: "process_changed"; process: ProcessInfo }
  | { type: "planning_changed"; planning: SessionPlanning }
  | { type: "todos_changed"; todos: Array<Todo> }
  | { type: "session_title"; title: string }
  | { type: "queue_changed"; queue: Array<QueuedInput> }
  | { type: "mcp_status"; servers: Array<McpServerStatus> }
  | { type: "mcp_progress"; toolCallId: string; toolName: string; progress: number; total?: number; message?: string }
  | { type: "agent_settled"; outcome: RunOutcome };

/**
 * How a run ended.
 */
export type RunOutcome = "success" | "error" | "cancelled";

/**
 * What a run came to.
 */
export type RunSummary = {
  /**
   * The text of the last reply.
   */
  text: string;
  /**
   * All that the run used, compaction and delegates included.
   */
  usage: Usage;
  /**
   * The number of replies.
   */
  turns: number;
  /**
   * Why the last reply ended.
   */
  stopReason: StopReason;
  /**
   * What permissions refused.
   */
  denied: Array<Denial>;
  /**
   * The plan that waits for review, if the run ended by submitting one.
   */
  plan?: SessionPlan;
};

/**
 * Each option overrides its `LOOP_*` variable.
 */
export type RuntimeOptions = {
  /**
   * A provider's id, or the path of a provider file.
   */
  provider?: string;
  /**
   * The default model.
   */
  modelId?: string;
  /**
   * The endpoint of that provider, and of no other.
   */
  baseUrl?: string;
  /**
   * The key of that provider, and of no other. A function is called for each request.
   */
  apiKey?: string | (() => string | Promise<string>);
  /**
   * The protocol to speak to that provider, in place of its usual one.
   */
  api?: Exclude<Api, "host">;
  /**
   * Sent with every request to that provider, and to no other. A function is called for each request.
   */
  headers?: Record<string, string> | (() => Record<string, string> | Promise<Record<string, string>>);
  /**
   * Stands in for `process.env`.
   */
  env?: Env;
};

/**
 * How commands are confined. With `none`, each command of a restricted preset asks to run unconfined.
 */
export type SandboxLevel = "namespaces" | "landlock" | "seatbelt" | "none";

/**
 * Caps on a session's commands, confined or not.
 */
export type SandboxLimits = {
  /**
   * Their memory together, in MiB. Default: half of the machine's, or of the container's.
   */
  memoryMb?: number;
  /**
   * Their processes together. Default: 2,048.
   */
  processes?: number;
  /**
   * The longest `timeout` of a command that is not in the background. Default: 600.
   */
  timeoutSeconds?: number;
};

/**
 * Widens or narrows what the restricted presets allow. Relative paths start at the workspace.
 */
export type SandboxOptions = {
  /**
   * More folders to read and, in `workspace-write`, to write.
   */
  writableRoots?: Array<string>;
  /**
   * More folders to read.
   */
  readableRoots?: Array<string>;
  /**
   * Files and folders to hide. Patterns are refused.
   */
  denyRead?: Array<string>;
  /**
   * Lets commands use the network, or only the hosts in `allow` and those that you approve. An entry is as
   * `example.com`, `*.example.com` or `127.0.0.1:4873`.
   */
  network?: boolean | { allow: string[] };
  /**
   * Gives each port that a background process listens on a `url` on the host's loopback, in `state.processes`.
   */
  publish?: boolean;
  /**
   * More variables for commands.
   */
  env?: Record<string, string>;
  /**
   * Caps on commands, under every preset.
   */
  limits?: SandboxLimits;
};

/**
 * What this machine enforces on the commands of the restricted presets.
 */
export type SandboxStatus = {
  /**
   * Whether commands can be confined. If so, their reads, writes, network and reach into the host all are.
   */
  available: boolean;
  /**
   * How commands are confined.
   */
  level: SandboxLevel;
  /**
   * The version of Landlock in use, on Linux.
   */
  landlockAbi?: number;
  /**
   * Why the level is no higher.
   */
  reason?: string;
  /**
   * Whether a repository's hooks and config, and the user's start-up files, stay unwritten in `workspace-write`.
   */
  protectsRepository: boolean;
  /**
   * Whether storage or a secret can be hidden inside a writable folder. If not, no command runs in such a session.
   */
  hidesInsideWritable: boolean;
  /**
   * Whether a session's commands can start servers on loopback, and reach those and no others.
   */
  privateLoopback: boolean;
};

/**
 * Lines to add to a session.
 */
export type SessionBatch = {
  /**
   * The index of the first of `lines`. A session's header has index 0.
   */
  at: number;
  /**
   * Each is JSON, with no newline and no NUL. There are 1 to 256.
   */
  lines: Array<string>;
  /**
   * The session's workspace, by which `list` finds it.
   */
  cwd: string;
  /**
   * What `list` is to give for the session from now on.
   */
  info: string;
};

/**
 * A session's header, with later records applied. Times are ISO 8601.
 */
export type SessionHeader = {
  /**
   * Marks the file as a session.
   */
  format: "loop-session";
  /**
   * The version of the file format.
   */
  version: number;
  /**
   * The session's id.
   */
  id: string;
  /**
   * Its workspace.
   */
  cwd: string;
  /**
   * When it was made.
   */
  createdAt: string;
  /**
   * When the last message was added.
   */
  updatedAt: string;
  /**
   * The preset that it goes on with.
   */
  permissionPreset?: PermissionPreset;
  /**
   * The model that it goes on with.
   */
  model?: ModelSelection;
  /**
   * The name that it is opened by, if it has one.
   */
  sessionKey?: string;
  /**
   * The title, for display.
   */
  title?: string;
  /**
   * When it was pinned, if it is.
   */
  pinnedAt?: string;
  /**
   * Whether it has a reply or a tool result since `markRead`, or was marked so.
   */
  unread: boolean;
};

/**
 * A session in a listing.
 */
export type SessionInfo = {
  /**
   * The file; for a session in a store, its id.
   */
  path: string;
  /**
   * How many messages it has.
   */
  messageCount: number;
  /**
   * How many of them are the user's.
   */
  userMessageCount: number;
  /**
   * Marks the file as a session.
   */
  format: "loop-session";
  /**
   * The version of the file format.
   */
  version: number;
  /**
   * The session's id.
   */
  id: string;
  /**
   * Its workspace.
   */
  cwd: string;
  /**
   * When it was made.
   */
  createdAt: string;
  /**
   * When the last message was added.
   */
  updatedAt: string;
  /**
   * The preset that it goes on with.
   */
  permissionPreset?: PermissionPreset;
  /**
   * The model that it goes on with.
   */
  model?: ModelSelection;
  /**
   * The name that it is opened by, if it has one.
   */
  sessionKey?: string;
  /**
   * The title, for display.
   */
  title?: string;
  /**
   * When it was pinned, if it is.
   */
  pinnedAt?: string;
  /**
   * Whether it has a reply or a tool result since `markRead`, or was marked so.
   */
  unread: boolean;
};

/**
 * In `plan` mode the agent only investigates, and submits a plan for review.
 */
export type SessionMode = "execute" | "plan";

/**
 * The options of a session that are plain data.
 */
export type SessionOptions = {
  /**
   * The workspace. Default: that of `sessionManager`, else the process's folder.
   */
  cwd?: string;
  /**
   * Where settings and sessions are. Default: `LOOP_DATA_DIR`, else `~/.loop`.
   */
  agentDir?: string;
  /**
   * Stands in for `process.env`.
   */
  env?: Env;
  /**
   * Default: the session's saved model, then the environment's, then that of the settings.
   */
  model?: ModelChoice;
  /**
   * The models to ask in turn when the one before is down, overloaded or out of quota.
   */
  fallback?: Array<ModelChoice>;
  /**
   * Default: the session's saved preset, then that of the settings, then `read-only`.
   */
  permissionPreset?: PermissionPreset;
  /**
   * Replaces the base text of the system prompt.
   */
  systemPrompt?: string;
  /**
   * Adds to the system prompt, after its base text and before the project's instructions.
   */
  appendSystemPrompt?: string;
  /**
   * Leaves out `AGENTS.md` and its kin.
   */
  noContextFiles?: boolean;
  /**
   * Lists the project's and the user's skills in the system prompt, and adds `read_skill`. Default: `false`.
   */
  skills?: boolean;
  /**
   * Default: all.
   */
  skillSources?: Array<SkillSource>;
  /**
   * Looks for skills again at each prompt, and tells the model of new ones. Default: `false`.
   */
  skillsRefresh?: boolean;
  /**
   * Loads `.loop/memory.md`. Default: `true`. If you set it, it also adds `remember` to `tools`, or leaves it out.
   */
  memory?: boolean;
  /**
   * Writes `logs/<session id>.jsonl` in the agent folder. Default: `true`, unless the session is in memory.
   */
  trace?: boolean;
  /**
   * Adds the `delegate` tool, with a general sub-agent that only reads. Default: `false`.
   */
  delegation?: boolean;
  /**
   * The sub-agents that `delegate` can call by name.
   */
  agents?: { [key in string]: AgentDefinition };
  /**
   * Adds the agents that `.claude/agents/*.md` define, in the workspace and in the home folder. Default: `false`.
   */
  agentFiles?: boolean;
  /**
   * Default: the session's saved mode, then `execute`.
   */
  mode?: SessionMode;
  /**
   * The most requests in one run. Default: 200.
   */
  maxTurns?: number;
  /**
   * `false` ignores the requests, answers and grants saved in the session, and asks afresh; `deferred` then means no.
   * Use it for a session file that you don't trust. Default: `true`.
   */
  deferredApprovals?: boolean;
  /**
   * Keeps reads to the workspace. Default: `true`.
   */
  workspace?: boolean;
  /**
   * Widens or narrows what the restricted presets allow.
   */
  sandbox?: SandboxOptions;
  /**
   * What is allowed, asked about and refused, whatever the preset.
   */
  rules?: PermissionRules;
  /**
   * How hard the model reasons.
   */
  effort?: ModelEffort;
  /**
   * The cap on the tokens of one reply. Default: the model's.
   */
  maxTokens?: number;
  /**
   * Default: the provider's.
   */
  temperature?: number;
  /**
   * When a request is tried again.
   */
  retry?: RetryOptions;
  /**
   * Sends only this many of the last prompts, each with all that followed it. The session keeps them all.
   */
  maxHistoryTurns?: number;
  /**
   * Names a conversation of this workspace, which is created or resumed by that name.
   */
  sessionKey?: string;
  /**
   * Whether the model writes the session's title.
   */
  title?: TitleOptions;
  /**
   * For `web_fetch` and `web_search`, where `tools` names them.
   */
  web?: WebOptions;
  /**
   * MCP servers that start and end with this session. To share them among sessions, use `mcpManager`.
   */
  mcpServers?: McpServers;
  /**
   * `false` sends every MCP schema with each request, and never `tool_search` in their place. Default: `true`.
   */
  toolSearch?: boolean;
  /**
   * Opens the session even if its model can't be reached, so that you can read it or call `setModel`.
   */
  allowUnavailableModel?: boolean;
  /**
   * Records what prompts do to the workspace, for `diff()` and `rewind()`. With `auto`, it does so only where the
   * workspace is of ordinary size. Default: `false`.
   */
  checkpoints?: boolean | "auto";
};

/**
 * One version of a plan.
 */
export type SessionPlan = {
  /**
   * Names it in `executePlan` and `skipPlan`.
   */
  id: string;
  /**
   * Counts the session's plans from 1.
   */
  version: number;
  /**
   * What the plan is about, in one line.
   */
  title: string;
  /**
   * The plan itself.
   */
  markdown: string;
  /**
   * What became of it.
   */
  status: PlanStatus;
};

/**
 * A session's mode, and every version of its plan.
 */
export type SessionPlanning = {
  /**
   * The mode in force.
   */
  mode: SessionMode;
  /**
   * Oldest first. Only the last can be `ready`.
   */
  plans: Array<SessionPlan>;
};

/**
 * A session at one moment, less its messages.
 */
export type SessionStatus = {
  /**
   * The model of the next request.
   */
  model: Model;
  /**
   * How hard it reasons.
   */
  effort: ModelEffort;
  /**
   * Whether a run is under way.
   */
  isRunning: boolean;
  /**
   * How the last run ended.
   */
  outcome?: RunOutcome;
  /**
   * The message of the last run's error.
   */
  error?: string;
  /**
   * Whether a save failed, and waits for `flush()`.
   */
  hasPendingSave: boolean;
  /**
   * The preset in force.
   */
  permissionPreset: PermissionPreset;
  /**
   * The requests that wait for an answer.
   */
  pendingApprovals: Array<ApprovalRequest>;
  /**
   * The questions for the user that wait for an answer.
   */
  pendingUserInputs: Array<UserInputRequest>;
  /**
   * The mode, and the plans that the model has submitted.
   */
  planning: SessionPlanning;
  /**
   * The model's to-do list, if `tools` names `todo`.
   */
  todos: Array<Todo>;
  /**
   * For people.
   */
  title?: string;
  /**
   * The input that waits for the running task.
   */
  queue: Array<QueuedInput>;
  /**
   * The background processes that are running.
   */
  processes: Array<ProcessInfo>;
  /**
   * Whether the last run stopped before the model was done.
   */
  canResume: boolean;
  /**
   * The MCP servers, if the session has any.
   */
  mcpServers?: Array<McpServerStatus>;
  /**
   * As of the last request.
   */
  contextBudget?: ContextBudget;
};

/**
 * The options of `setModel`.
 */
export type SetModelOptions = {
  /**
   * Default: the session's, if the model takes it.
   */
  effort?: ModelEffort;
};

/**
 * The defaults for new sessions.
 */
export type Settings = { defaultModel?: ModelRef; defaultPermissionPreset: PermissionPreset };

export type Settlement<T> = { type: "resolved"; value: T } | { type: "rejected"; error: ErrorData };

/**
 * Instructions that the model can load by name.
 */
export type Skill = {
  /**
   * What `read_skill` and a prompt's `skills` call it.
   */
  name: string;
  /**
   * From its front matter, or else its first line.
   */
  description: string;
  /**
   * The convention that it was found by.
   */
  source: SkillSource;
  /**
   * Its file.
   */
  path: string;
  /**
   * Whether it has `disable-model-invocation`, so that only a prompt's `skills` option loads it.
   */
  manual: boolean;
};

/**
 * Where to look for skills. Each field means what it does for a session.
 */
export type SkillSearch = {
  /**
   * The workspace. Default: the process's folder.
   */
  cwd?: string;
  /**
   * Default: `LOOP_DATA_DIR`, else `~/.loop`.
   */
  agentDir?: string;
  /**
   * Stands in for `process.env`.
   */
  env?: Env;
  /**
   * Default: all.
   */
  skillSources?: Array<SkillSource>;
  /**
   * Decides which files may be read.
   */
  sandbox?: SandboxOptions;
};

/**
 * A convention by which skills are kept.
 */
export type SkillSource = "agents-skill" | "claude-skill" | "claude-memory" | "cursor-rule" | "agents-md";

/**
 * An instruction, memory or skill file that was left out.
 */
export type SkippedFile = {
  /**
   * The file.
   */
  path: string;
  /**
   * Why it was left out.
   */
  reason: string;
};

/**
 * A path that a rewind left as it is.
 */
export type SkippedPath = {
  /**
   * From the workspace.
   */
  path: string;
  /**
   * Why it was left.
   */
  reason: string;
};

/**
 * An amount of spending.
 */
export type Spend = {
  /**
   * Input, output and cached tokens.
   */
  tokens: number;
  /**
   * Requests to a model whose price is unknown add nothing to this.
   */
  costUsd: number;
};

/**
 * Why a reply ended.
 */
export type StopReason = "stop" | "length" | "toolUse" | "error" | "aborted";

export type StoreCall =
  | { name: "acquire"; id: string }
  | { name: "renew"; id: string; fence: number }
  | { name: "release"; id: string; fence: number }
  | { name: "append"; id: string; fence: number; batch: SessionBatch }
  | { name: "sync"; id: string; fence: number }
  | { name: "load"; id: string; from: number }
  | { name: "list"; cwd: string }
  | { name: "delete"; id: string; fence: number };

/**
 * How to reach a store of the host's.
 */
export type StoreLink = { target: number; leaseMs: number; files: Array<string>; hasSync: boolean };

/**
 * After which prompts the model is asked for a title.
 */
export type TitleMode = "off" | "first-prompt" | "all-prompts";

/**
 * How a session gets its title.
 */
export type TitleOptions = {
  /**
   * When the model is asked for a title. With `off`, the default, it is the start of the first prompt.
   */
  mode: TitleMode;
};

/**
 * One item of the model's to-do list.
 */
export type Todo = {
  /**
   * What is to be done.
   */
  text: string;
  /**
   * How far it has got.
   */
  status: TodoStatus;
};

/**
 * How far an item of the to-do list has got.
 */
export type TodoStatus = "pending" | "in_progress" | "completed";

/**
 * The model's request to run a tool.
 */
export type ToolCall = {
  /**
   * Unique within its message.
   */
  id: string;
  /**
   * The tool.
   */
  name: string;
  /**
   * As the model sent them.
   */
  arguments: Record<string, unknown>;
  /**
   * Why the arguments that the model sent can't be used. Such a call never runs; it gets this as its result.
   */
  argumentsError?: string;
  /**
   * Opaque data that the provider needs back.
   */
  thoughtSignature?: string;
};

/**
 * A call, as hooks see it.
 */
export type ToolCallInfo = {
  /**
   * The `id` of the model's call.
   */
  toolCallId: string;
  /**
   * The tool that was called.
   */
  toolName: string;
  /**
   * Its arguments.
   */
  args: Record<string, unknown>;
};

/**
 * What `beforeToolCall` makes of a call.
 */
export type ToolCallVerdict = {
  /**
   * Keeps the call from running.
   */
  block?: boolean;
  /**
   * Why it is blocked, for the model.
   */
  reason?: string;
  /**
   * Replaces the arguments. They are checked like the model's own.
   */
  args?: Record<string, unknown>;
};

export type ToolDeclaration = {
  name: string;
  description: string;
  parameters: unknown;
  readOnly?: boolean;
  needsApproval?: boolean;
  /**
   * Whether `needsApproval` is a function, which is asked about each call.
   */
  decidesApproval?: boolean;
  /**
   * Whether the schema library, such as Zod, would drop an argument that the schema doesn't name.
   */
  dropsUnknown?: boolean;
};

export type ToolEntry = { named: string } | { host: ToolDeclaration } | { scoped: [ToolScope, ToolDeclaration] };

/**
 * What a tool gives back.
 */
export type ToolOutput = {
  /**
   * Text and images for the model.
   */
  content: Array<ContentBlock>;
  /**
   * Whether the call failed.
   */
  isError: boolean;
  /**
   * Data for your own code. It is saved and sent in events, and never goes to a model.
   */
  details?: unknown;
};

/**
 * The answer to one tool call.
 */
export type ToolResultMessageFields = {
  /**
   * The `id` of the model's call.
   */
  toolCallId: string;
  /**
   * The tool that was called.
   */
  toolName: string;
  /**
   * Text and images for the model.
   */
  content: Array<ContentBlock>;
  /**
   * Whether the call failed.
   */
  isError: boolean;
  /**
   * The tool's data for your own code. It never goes to a model.
   */
  details?: unknown;
  /**
   * `true` if it closes a call that an earlier prompt left open. It arrives at the start of the next prompt's run.
   */
  fromEarlierPrompt?: boolean;
  /**
   * In milliseconds since 1970.
   */
  timestamp: number;
};

export type ToolScope = { tool: string; cwd: string; options: BuiltinToolOptions };

/**
 * A tool, as the model is told of it.
 */
export type ToolSpec = {
  /**
   * What the model calls it by.
   */
  name: string;
  /**
   * What it does, and when to use it.
   */
  description: string;
  /**
   * The JSON Schema of its arguments.
   */
  parameters: Record<string, unknown>;
};

/**
 * One line of a session's trace.
 */
export type TraceEntry = {
  /**
   * When it happened or ended, in milliseconds since 1970.
   */
  time: number;
  /**
   * The id of the sub-agent that did it, if the session itself didn't.
   */
  subagent?: string;
} & (
  | {
      type: "provider_call";
      purpose: RequestPurpose;
      provider: string;
      model: string;
      messageCount: number;
      usage: Usage;
      stopReason: StopReason;
      error: TraceError | null;
      /**
       * In milliseconds since 1970.
       */
      startedAt: number;
      durationMs: number;
    }
  | { type: "retry"; attempt: number; delayMs: number; error: TraceError }
  | { type: "tool_call"; toolCallId: string; toolName: string; argumentBytes: number }
  | { type: "approval"; toolCallId: string; toolName: string; outcome: ApprovalOutcome }
  | {
      type: "tool_result";
      toolCallId: string;
      toolName: string;
      resultBytes: number;
      isError: boolean;
      /**
       * In milliseconds since 1970.
       */
      startedAt: number;
      durationMs: number;
    }
  | { type: "compaction"; firstKeptMessageIndex: number; summaryBytes: number }
  | {
      type: "subagent";
      /**
       * The parent's call that waits for it; `null` if it runs in the background.
       */
      toolCallId: string | null;
    }
  | { type: "run_start" }
  | {
      type: "run";
      turns: number;
      error: TraceError | null;
      /**
       * In milliseconds since 1970.
       */
      startedAt: number;
      durationMs: number;
    }
);

/**
 * An error without its message, which may quote the conversation.
 */
export type TraceError = {
  /**
   * What went wrong.
   */
  code: ErrorCode;
  /**
   * A provider's HTTP status.
   */
  status?: number;
  /**
   * Whether the same request may succeed later.
   */
  retryable: boolean;
};

/**
 * Tokens used. `input` leaves out those read from or written to the provider's cache.
 */
export type Usage = {
  /**
   * Input that the cache had no part in.
   */
  input: number;
  /**
   * Output, reasoning included.
   */
  output: number;
  /**
   * Input read from the provider's cache.
   */
  cacheRead: number;
  /**
   * Input written to the provider's cache.
   */
  cacheWrite: number;
  /**
   * The sum of the four.
   */
  totalTokens: number;
  /**
   * `null` where the model's price is unknown.
   */
  cost: Cost | null;
};

/**
 * A string, or text, image and file blocks.
 */
export type UserContent = string | Extract<ContentBlock, { type: "text" | "image" | "file" }>[];

/**
 * The answer to one question.
 */
export type UserInputAnswer =
  | { type: "text"; questionId: string; text: string }
  | { type: "option"; questionId: string; optionId: string }
  | { type: "skipped"; questionId: string };

/**
 * A suggested answer.
 */
export type UserInputOption = {
  /**
   * `option-1`, `option-2` and so on.
   */
  id: string;
  /**
   * What the user reads.
   */
  label: string;
};

/**
 * How a request ended. A `deferred` one stays in the session, to be answered later.
 */
export type UserInputOutcome = "answered" | "deferred" | "cancelled" | "unavailable";

/**
 * One question.
 */
export type UserInputQuestion = {
  /**
   * `question-1`, `question-2` and so on.
   */
  id: string;
  /**
   * What is asked.
   */
  text: string;
  /**
   * Suggested answers. The user may write another.
   */
  options?: Array<UserInputOption>;
  /**
   * The option to preselect. It is never submitted without the user.
   */
  recommendedOptionId?: string;
};

/**
 * Questions that are answered together.
 */
export type UserInputRequest = {
  /**
   * The session that asks.
   */
  sessionId: string;
  /**
   * Names it in the answer.
   */
  requestId: string;
  /**
   * The `id` of the tool call that waits for the answer.
   */
  toolCallId: string;
  /**
   * The MCP server that asks. Without it, the model asks.
   */
  server?: string;
  /**
   * Each needs an answer, or an explicit skip.
   */
  questions: Array<UserInputQuestion>;
  /**
   * In milliseconds since 1970.
   */
  createdAt: number;
};

/**
 * The answers to a request.
 */
export type UserInputResponse = {
  /**
   * The `sessionId` of the request.
   */
  sessionId: string;
  /**
   * The `requestId` of the request.
   */
  requestId: string;
  /**
   * One for each question.
   */
  answers: Array<UserInputAnswer>;
};

/**
 * The end of a request.
 */
export type UserInputResult = {
  /**
   * What was asked.
   */
  request: UserInputRequest;
  /**
   * Whether it was answered, or why not.
   */
  outcome: UserInputOutcome;
  /**
   * In the order of the questions.
   */
  answers?: Array<UserInputAnswer>;
  /**
   * In milliseconds since 1970.
   */
  resolvedAt: number;
};

/**
 * What the user said.
 */
export type UserMessageFields = {
  /**
   * The prompt.
   */
  content: UserContent;
  /**
   * In milliseconds since 1970.
   */
  timestamp: number;
  /**
   * The `id` that the host gave this prompt.
   */
  promptId?: string;
  /**
   * `true` if it was added to a running task by `steerQueued`, and so belongs to the prompt before it.
   */
  steering?: boolean;
};

/**
 * How `web_fetch` and `web_search` reach the web.
 */
export type WebOptions = {
  /**
   * The key for `web_search`. Default: `BRAVE_API_KEY`.
   */
  braveApiKey?: string;
  /**
   * Stands in for Brave's endpoint.
   */
  searchUrl?: string;
  /**
   * The URL of an HTTP or HTTPS proxy. Default: `HTTPS_PROXY` and similar variables.
   */
  proxy?: string;
  /**
   * What `web_fetch` may reach although it is not public, each as `host` or `host:port`.
   */
  allowHosts?: Array<string>;
  /**
   * For one call, with its redirects but without the wait for their approval. Default: 30,000.
   */
  timeoutMs?: number;
};
