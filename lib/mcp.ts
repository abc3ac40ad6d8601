// Connections to MCP servers that sessions share.

import { addon } from "./addon";
import { encode, environment, expectObject, native, query } from "./boundary";
import { linkAuth, linkEach, linkFunctions, linkServers } from "./credentials";
import type { NativeMcp } from "./generated/addon";
import type {
  McpManagerOptions,
  McpPrompt,
  McpResource,
  McpResourceContent,
  McpServerStatus,
  McpServers,
} from "./generated/wire";
import { operation } from "./port";
import type { PromptContent } from "./types";

export type { McpManagerOptions };

/** Connections to MCP servers, for any number of sessions. While idle, it doesn't keep the process alive. */
export class McpManager {
  /** @internal */
  readonly nativeMcp: NativeMcp;

  /** Starts connecting to `servers`, or to those of the file at that path. */
  constructor(servers: McpServers | string, options: McpManagerOptions = {}) {
    if (servers instanceof addon.NativeMcp) {
      this.nativeMcp = servers;
      return;
    }
    const { env, auth, ...rest } = expectObject("options", options);
    const data = { ...rest, auth: linkEach(auth, this, linkAuth), env: environment(env) };
    const settings = encode(linkFunctions(data, ["permissionPreset"], this));
    this.nativeMcp = native(() =>
      typeof servers === "string"
        ? addon.NativeMcp.fromFile(servers, settings)
        : addon.NativeMcp.fromServers(encode(linkServers(servers, this)), settings),
    );
  }

  /** @internal */
  static of(nativeMcp: NativeMcp): McpManager {
    // The bundler renames a class that names itself, and errors show the name.
    return new this(nativeMcp as unknown as McpServers);
  }

  /** The servers as they are now, by name. */
  list(): McpServerStatus[] {
    return query(() => this.nativeMcp.list());
  }

  /** Waits until each server has connected or failed, and gives the list. */
  ready(): Promise<McpServerStatus[]> {
    return operation((port) => this.nativeMcp.ready(port), this);
  }

  /** Connects to a server anew, and gives how that went. */
  retry(name: string): Promise<McpServerStatus> {
    return operation((port) => this.nativeMcp.retry(port, encode(name)), this);
  }

  /** The resources and URI templates of `server`, or of all that are connected. */
  listResources(server?: string): Promise<McpResource[]> {
    return operation((port) => this.nativeMcp.resources(port, encode(server ?? null)), this);
  }

  /** The parts of a resource. */
  readResource(server: string, uri: string): Promise<McpResourceContent[]> {
    return operation((port) => this.nativeMcp.readResource(port, encode(server), encode(uri)), this);
  }

  /** The prompts of `server`, or of all that are connected. */
  listPrompts(server?: string): Promise<McpPrompt[]> {
    return operation((port) => this.nativeMcp.prompts(port, encode(server ?? null)), this);
  }

  /** A server's prompt, filled in, as content for `session.prompt`. */
  getPrompt(server: string, name: string, args: Record<string, string> = {}): Promise<PromptContent> {
    return operation((port) => this.nativeMcp.prompt(port, encode(server), encode(name), encode(args)), this);
  }

  /** Ends every connection, and waits until the servers' processes are gone. */
  async close(): Promise<void> {
    await operation((port) => this.nativeMcp.close(port));
  }

  /** Calls `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
