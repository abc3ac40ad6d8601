// Opens sessions as the flags and the environment describe them.

import {
  type AgentSession,
  type AgentSessionOptions,
  Budget,
  type BuiltinToolName,
  createAgentSession,
  createModelRuntime,
  DEFAULT_PROVIDER,
  getSessionDir,
  LoopError,
  McpManager,
  type ModelEffort,
  type ModelRuntime,
  type PermissionPreset,
  type SessionInfo,
  SessionManager,
  SettingsManager,
} from "loop-sdk";
import { isStricter, MODES, modeOf } from "./acp/modes";
import { type Flags, splitList, usageError } from "./args";
import { type Environment, isProviderFile, readEnvironment } from "./environment";
import { type PermissionOptions, readPermissions } from "./permissions";
import { toolsFor } from "./tools";

export interface Opened {
  session: AgentSession;
  modelRuntime: ModelRuntime;
}

export class Sessions {
  /** All the sessions of one command share its servers. */
  #mcpManager: McpManager | undefined;
  /** The sessions that have used those servers, less some that are closed. */
  #users: AgentSession[] = [];
  /** They share `--max-cost` too. */
  #budget: Budget | undefined;

  private constructor(
    private readonly flags: Flags,
    private readonly environment: Environment,
    private readonly settings: SettingsManager,
    readonly permissions: PermissionOptions,
    /** Interactive mode replaces it, to show warnings on its screen. */
    public warn: (text: string) => void,
  ) {}

  static async configure(flags: Flags, warn: (text: string) => void): Promise<Sessions> {
    const environment = readEnvironment(flags, warn);
    const settings = await SettingsManager.create(environment.dataDir);
    return new Sessions(flags, environment, settings, readPermissions(flags), warn);
  }

  /** Whether `--no-session` was given. */
  get savesNothing(): boolean {
    return this.flags["no-session"] === true;
  }

  /** The saved session that the flags ask for, if any. */
  async requested(): Promise<SessionManager | undefined> {
    const path = this.flags.continue ? (await this.list())[0]?.path : this.flags.session;
    return path === undefined ? undefined : SessionManager.open(path);
  }

  list(cwd = process.cwd()): Promise<SessionInfo[]> {
    return SessionManager.list(cwd, this.#folder(cwd));
  }

  /** Goes on with `saved`, or starts a session. `more` overrides the flags. */
  async open(saved?: SessionManager, { cwd = process.cwd(), ...more }: AgentSessionOptions = {}): Promise<Opened> {
    const { flags, environment, settings } = this;
    const fresh = (): SessionManager =>
      flags["no-session"] ? SessionManager.inMemory(cwd) : SessionManager.draft(cwd, this.#folder(cwd));
    const modelRuntime = this.#runtime(saved);
    if (flags["mcp-config"] && more.mcpServers) {
      throw usageError("The editor and --mcp-config both name MCP servers. Keep them all in one of the two.");
    }
    if (flags["max-cost"]) this.#budget ??= new Budget({ maxCostUsd: Number(flags["max-cost"]) });
    if (flags["mcp-config"]) this.#mcpManager ??= this.#startServers(flags["mcp-config"]);
    try {
      const model = this.#model(modelRuntime, saved);
      const modelId = (more.model ?? model ?? saved?.getHeader().model ?? modelRuntime.getDefaultModel(settings)).id;
      const tools = flags.tools === undefined ? toolsFor(modelId, flags.acp === true) : splitList(flags.tools);
      const { session } = await createAgentSession({
        agentDir: environment.dataDir,
        sessionManager: saved ?? fresh(),
        settingsManager: settings,
        modelRuntime,
        model,
        effort: flags.effort as ModelEffort | undefined,
        maxTurns: flags["max-turns"] ? Number(flags["max-turns"]) : undefined,
        budget: this.#budget,
        mode: this.#mode(saved),
        permissionPreset: this.#flaggedPreset(saved) ?? (await this.#allowedPreset(saved)),
        ...this.permissions,
        tools: tools as BuiltinToolName[] | undefined,
        mcpManager: this.#mcpManager,
        systemPrompt: flags["system-prompt"],
        appendSystemPrompt: flags["append-system-prompt"],
        noContextFiles: flags["no-context-files"],
        // A session file may have come with a cloned repository, and an approval in it with the file.
        deferredApprovals: false,
        ...more,
      });
      if (this.#mcpManager) this.#users.push(session);
      return { session, modelRuntime: more.modelRuntime ?? modelRuntime };
    } catch (error) {
      if (error instanceof LoopError && error.code === "MISSING_CREDENTIALS" && environment.namesEndpoint) {
        error.message += " The endpoint is named by .env, so it gets only a key that .env also holds.";
      }
      throw error;
    }
  }

  /** Ends the MCP servers, so that they can exit in their own way. */
  async close(): Promise<void> {
    await this.#mcpManager?.close();
  }

  #startServers(path: string): McpManager {
    const permissionPreset = (): PermissionPreset => this.#serversPreset();
    return new McpManager(path, { cwd: process.cwd(), permissionPreset, sandbox: this.permissions.sandbox });
  }

  /** Sandboxed servers may do no more than the flag allows, and no more than any open session may. */
  #serversPreset(): PermissionPreset {
    // A closed session has no manager.
    this.#users = this.#users.filter((session) => session.mcpManager);
    const limits = [this.flags["permission-preset"] ?? "read-only", ...this.#users.map(modeOf)];
    const strictest = MODES.find(({ id }) => limits.includes(id))?.id ?? "read-only";
    return strictest === "plan" ? "read-only" : strictest;
  }

  #folder(cwd: string): string {
    return this.flags["session-dir"] ?? getSessionDir(cwd, this.environment.dataDir);
  }

  /** An editor can switch modes, so its sessions keep theirs. Elsewhere, plan mode lasts as long as `--plan` is given. */
  #mode(saved: SessionManager | undefined): AgentSessionOptions["mode"] {
    if (saved && this.flags.acp) return undefined;
    return this.flags.plan ? "plan" : "execute";
  }

  #runtime(saved: SessionManager | undefined): ModelRuntime {
    const { provider, model: modelId, "base-url": baseUrl, "api-key": apiKey } = this.flags;
    const { variables } = this.environment;
    const options = { provider, modelId, baseUrl, apiKey, env: variables, settingsManager: this.settings };
    const configured = variables.LOOP_AI_PROVIDER ?? this.settings.defaultModel?.provider ?? DEFAULT_PROVIDER;
    const savedProvider = saved?.getHeader().model?.provider;
    const runtime = createModelRuntime(options);
    if (provider || !savedProvider || !(modelId ?? baseUrl ?? apiKey)) return runtime;
    // A session may have come with a repository, so the name in it is never taken for a provider file.
    if (isProviderFile(savedProvider)) return runtime;
    if (isProviderFile(configured) && runtime.getDefaultModel().provider === savedProvider) return runtime;
    // Flags that name no provider are meant for the session's. Variables stay with the one that they were set for.
    return createModelRuntime({
      ...options,
      provider: savedProvider,
      env: { ...variables, LOOP_AI_PROVIDER: configured },
    });
  }

  /** Only flags override a saved model. Naming the provider that it already has does not. */
  #model(runtime: ModelRuntime, saved: SessionManager | undefined): AgentSessionOptions["model"] {
    const { provider, model } = this.flags;
    const same = provider === undefined || provider === saved?.getHeader().model?.provider;
    return same && model === undefined ? undefined : runtime.getDefaultModel(this.settings);
  }

  /** The preset of the flag, unless the user gave this session a stricter one in an editor. */
  #flaggedPreset(saved: SessionManager | undefined): PermissionPreset | undefined {
    const flagged = this.flags["permission-preset"] as PermissionPreset | undefined;
    const own = this.flags.acp ? saved?.getHeader().permissionPreset : undefined;
    return flagged && own && isStricter(own, flagged) ? own : flagged;
  }

  /** A data folder that .env names, with its settings and its sessions, can't raise the preset above the user's own. */
  async #allowedPreset(saved: SessionManager | undefined): Promise<PermissionPreset | undefined> {
    if (this.environment.dataDir === undefined) return undefined;
    const asked = saved?.getHeader().permissionPreset ?? this.settings.defaultPermissionPreset;
    const allowed = (await SettingsManager.create()).defaultPermissionPreset;
    if (!isStricter(allowed, asked)) return asked;
    this.warn(`The data folder that .env names can't raise the preset, so it is ${allowed}. Use --permission-preset.`);
    return allowed;
  }
}
