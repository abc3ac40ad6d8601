import { once } from "node:events";
import {
  createServer as createHttpServer,
  type Server as HttpServer,
  type IncomingMessage,
  type RequestListener,
} from "node:http";
import { type AddressInfo, createServer, type ListenOptions } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { scratch } from "./scratch";
import type { Machine } from "./shell-host";

/** A server of the test's own, which counts who reaches it. */
export async function listen(where: ListenOptions) {
  const reached = { count: 0, port: 0 };
  const server = createServer((socket) => {
    reached.count++;
    socket.destroy();
  }).listen(where);
  await once(server, "listening");
  onTestFinished(() => void server.close());
  reached.port = (server.address() as AddressInfo).port;
  return reached;
}

/** The port of a server that takes connections, and never sends a byte. */
export async function silentServer() {
  const server = createServer((socket) => socket.resume().on("error", () => {})).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return (server.address() as AddressInfo).port;
}

/** Runs `server` on loopback until the test ends, and gives its port. */
async function start(server: HttpServer) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  return (server.address() as AddressInfo).port;
}

/** Answers with the request's host, path and body. `/to/<url>` redirects. */
function describeRequest(seen: IncomingMessage[]): RequestListener {
  return async (request, response) => {
    seen.push(request);
    const [, location] = request.url?.split("/to/") ?? [];
    if (location) return void response.writeHead(302, { location }).end();
    response.end(`${request.headers.host} ${request.url} ${await text(request)}\n`);
  };
}

/** A web server of the test's own. */
export async function website() {
  const requests: IncomingMessage[] = [];
  return { requests, port: await start(createHttpServer(describeRequest(requests))) };
}

/** Stands in for a company's proxy and the internet behind it: it answers for every host itself, and dials none. */
export async function upstreamProxy() {
  const requests: IncomingMessage[] = [];
  const behind = createHttpServer(describeRequest([]));
  const server = createHttpServer(describeRequest(requests)).on("connect", (request, socket) => {
    requests.push(request);
    if (request.url?.startsWith("blocked.")) return void socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    behind.emit("connection", socket);
  });
  const hosts = () => [...new Set(requests.map(({ headers }) => headers.host))];
  return { requests, hosts, port: await start(server) };
}

/** `machine` with a resolver that knows only `names`, all of them at 127.0.0.1, and that asks no server. */
export function withResolver(machine: Machine, names: string[] = []): Machine {
  const root = scratch({ hosts: `127.0.0.1 localhost ${names.join(" ")}\n`, "nsswitch.conf": "hosts: files\n" });
  const script = `for name in hosts nsswitch.conf; do mount --bind "$0/$name" "/etc/$name" || exit; done; exec "$@"`;
  return { ...machine, wrapper: ["unshare", "-Urm", "sh", "-c", script, root, ...machine.wrapper] };
}
