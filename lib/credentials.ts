// `apiKey` and `headers` functions, which Rust calls for each request, and those of an MCP server's `auth`.

import { addon } from "./addon";
import { port, type Receiver, register } from "./port";

/** Rust refers to a receiver weakly, so each is kept here for as long as its owner lives. */
const receivers = new WeakMap<object, Receiver[]>();

const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function link(get: (...args: unknown[]) => unknown, owner: object): { $function: string } {
  const receiver: Receiver & { registration?: unknown } = {
    async answer(call) {
      const argument = call.method === "credential" ? call.argument : null;
      const value = await (argument === null ? get() : get(argument));
      return value instanceof Headers ? Object.fromEntries(value as unknown as Iterable<[string, string]>) : value;
    },
  };
  const registration = new addon.NativeCredential(port(), register(receiver));
  receiver.registration = registration;
  receivers.set(owner, [...(receivers.get(owner) ?? []), receiver]);
  return { $function: registration.id() };
}

/** `config`, with the functions among its `names` replaced by ids. They can be called while `owner` lives. */
export function linkFunctions(config: unknown, names: string[], owner: object): unknown {
  if (!isRecord(config)) return config;
  const linked = names.flatMap((name) => {
    const value = config[name];
    return typeof value === "function" ? [[name, link(value.bind(config), owner)]] : [];
  });
  return linked.length === 0 ? config : { ...config, ...Object.fromEntries(linked) };
}

/** Links the `apiKey` and `headers` functions of `config`. */
export function linkCredentials(config: unknown, owner: object): unknown {
  return linkFunctions(config, ["apiKey", "headers"], owner);
}

/** Links the functions of an MCP server's `auth`. */
export function linkAuth(auth: unknown, owner: object): unknown {
  return linkFunctions(auth, ["authorize", "load", "save", "tokenParams"], owner);
}

/** Applies `linkOne` to each value of `all`. */
export function linkEach(all: unknown, owner: object, linkOne: typeof linkAuth): unknown {
  if (!isRecord(all) || Object.keys(all).length === 0) return all;
  return Object.fromEntries(Object.entries(all).map(([name, one]) => [name, linkOne(one, owner)]));
}

/** Links the functions of each of the MCP `servers`. */
export function linkServers(servers: unknown, owner: object): unknown {
  return linkEach(servers, owner, (server) => {
    const linked = linkCredentials(server, owner);
    return isRecord(linked) && linked.auth ? { ...linked, auth: linkAuth(linked.auth, owner) } : linked;
  });
}
