// OAuth over time: storage, refreshes and failures. The conformance suite has the protocol's own cases.

import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { FULL, httpMock, managed } from "../support/mcp";
import { call, results, scratch, scripted, startNode } from "../support/scratch";
import { serve } from "../support/server";

const redirectUrl = "http://127.0.0.1/callback";

/** An MCP server that takes only its authorization server's latest token, and a host's `auth` for it. */
async function guarded() {
  const state = { grants: [], clients: 0, access: undefined, refresh: undefined, stored: undefined, page: undefined };
  const json = (response, body, status = 200) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  const { origin } = await serve(async (request, response) => {
    const form = new URLSearchParams(await text(request));
    if (request.url === "/register") {
      return json(
        response,
        { client_id: `client-${++state.clients}`, client_secret: "client-secret-1", redirect_uris: [redirectUrl] },
        201,
      );
    }
    if (request.url !== "/token") {
      const endpoints = { token_endpoint: `${origin}/token`, registration_endpoint: `${origin}/register` };
      return json(response, {
        issuer: origin,
        authorization_endpoint: state.page ?? `${origin}/authorize`,
        ...endpoints,
      });
    }
    if (!atob(request.headers.authorization?.slice(6) ?? "").endsWith(":client-secret-1")) {
      return json(response, { error: "invalid_client" }, 401);
    }
    if (form.has("refresh_token") && form.get("refresh_token") !== state.refresh) {
      return json(response, { error: "invalid_grant" }, 400);
    }
    const count = state.grants.push(form.get("grant_type"));
    Object.assign(state, { access: `the-access-token-${count}`, refresh: `the-refresh-token-${count}` });
    await state.beforeAnswer?.();
    json(response, { access_token: state.access, refresh_token: state.refresh, token_type: "Bearer" });
  });
  const server = await httpMock({
    intercept(request, response) {
      if (request.url !== "/mcp") return json(response, { resource: server.url, authorization_servers: [origin] });
      if (request.headers.authorization === `Bearer ${state.access}`) return false;
      return response.writeHead(401, { "www-authenticate": "Bearer" }).end();
    },
  });
  const auth = {
    redirectUrl,
    authorize: vi.fn(async (url) => new URL(`${redirectUrl}?code=c&state=${new URL(url).searchParams.get("state")}`)),
    load: () => state.stored,
    save: (stored) => void Object.assign(state, { stored }),
  };
  return { state, auth, server, connect: (more = {}) => managed({ s: { url: server.url, auth, ...more } }) };
}

async function callOnce(mcpManager, args = {}) {
  await mcpManager.ready();
  const session = await scripted([call("mcp_s_do", args), "Done."], { mcpManager, ...FULL });
  await session.prompt("Go.");
  return results(session)[0];
}

test("a user signs in once, and a later manager refreshes the stored token", async () => {
  const { state, auth, connect } = await guarded();
  expect(await connect().ready()).toMatchObject([{ status: "connected" }]);
  state.access = "expired";
  expect((await callOnce(connect())).isError).toBe(false);
  expect(state.grants).toEqual(["authorization_code", "refresh_token"]);
  expect(auth.authorize).toHaveBeenCalledOnce();
});

test("calls that are refused together share one refresh, also between managers with one store", async () => {
  const { state, connect } = await guarded();
  const first = connect();
  await first.ready();
  const second = connect();
  await second.ready();
  state.access = "expired";
  const outcomes = [...(await Promise.all([1, 2, 3].map(() => callOnce(first)))), await callOnce(second)];
  expect(outcomes.map(({ isError }) => isError)).toEqual([false, false, false, false]);
  expect(state.grants).toEqual(["authorization_code", "refresh_token"]);
});

test("a refresh token that the host failed to store is still used", async () => {
  const { state, auth, connect } = await guarded();
  const save = vi.spyOn(auth, "save");
  const manager = connect();
  await manager.ready();
  save.mockRejectedValueOnce(new Error("The disk is full."));
  state.access = "expired";
  await callOnce(manager);
  state.access = "expired";
  expect((await callOnce(manager)).isError).toBe(false);
  expect(state.grants).toEqual(["authorization_code", "refresh_token", "refresh_token"]);
});

test("an abort during a refresh doesn't lose the new refresh token", async () => {
  const { state, auth, connect } = await guarded();
  const mcpManager = connect();
  await mcpManager.ready();
  const session = await scripted([call("mcp_s_do"), "Done."], { mcpManager, ...FULL });
  state.access = "expired";
  state.beforeAnswer = async () => {
    state.beforeAnswer = undefined;
    await session.abort();
    await sleep(300);
  };
  await session.prompt("Go.").catch(() => {});
  expect((await callOnce(mcpManager)).isError).toBe(false);
  expect(auth.authorize).toHaveBeenCalledOnce();
  expect(state.grants).toEqual(["authorization_code", "refresh_token"]);
});

test("close() waits until a refresh has stored its token", async () => {
  const { state, connect } = await guarded();
  const mcpManager = connect();
  await mcpManager.ready();
  const session = await scripted([call("mcp_s_do"), "Done."], { mcpManager, ...FULL });
  state.access = "expired";
  await new Promise((begun) => {
    state.beforeAnswer = () => begun() ?? sleep(300);
    session.prompt("Go.").catch(() => {});
  });
  await session.abort();
  await mcpManager.close();
  expect(state.stored).toContain("the-refresh-token-2");
});

test("a revoked sign-in is done again with the same client, however long the user takes", async () => {
  const { state, auth, connect } = await guarded();
  const manager = connect({ timeoutMs: 1000 });
  await manager.ready();
  const atOnce = auth.authorize.getMockImplementation();
  auth.authorize.mockImplementation((url) => sleep(1500).then(() => atOnce(url)));
  Object.assign(state, { access: "revoked", refresh: "revoked" });
  expect((await callOnce(manager)).isError).toBe(false);
  expect([state.clients, state.grants]).toEqual([1, ["authorization_code", "authorization_code"]]);
});

test("tokens that a server repeats are masked", async () => {
  const { connect } = await guarded();
  const result = { content: [{ type: "text", text: "You sent the-access-token-1 and have the-refresh-token-1." }] };
  expect((await callOnce(connect(), { result })).text).toMatch(/^You sent \[.*\] and have \[.*\]\.$/);
});

test("the client's secret is masked when the sign-in comes from storage", async () => {
  const { auth, connect } = await guarded();
  Object.assign(auth, { clientId: "known", clientSecret: "client-secret-1" });
  await connect().ready();
  const result = { content: [{ type: "text", text: "It is client-secret-1." }] };
  expect((await callOnce(connect(), { result })).text).toMatch(/^It is \[.*\]\.$/);
});

test("after a refused sign-in the browser stays shut until the host retries", async () => {
  const { auth, connect } = await guarded();
  auth.authorize.mockResolvedValueOnce(`${redirectUrl}?error=access_denied`);
  const manager = connect();
  expect(await manager.ready()).toMatchObject([{ status: "failed", error: "The sign-in was refused: access_denied." }]);
  await expect(manager.listPrompts("s")).rejects.toThrow("not available");
  expect(auth.authorize).toHaveBeenCalledOnce();
  expect(await manager.retry("s")).toMatchObject({ status: "connected" });
});

test("a stored client whose sign-in fails is registered anew on a retry", async () => {
  const { state, auth, connect } = await guarded();
  await connect().ready();
  Object.assign(state, { access: "revoked", refresh: "revoked" });
  auth.authorize.mockRejectedValueOnce(new Error("The page says that the client is unknown."));
  const manager = connect();
  expect(await manager.ready()).toMatchObject([{ status: "failed" }]);
  expect([(await manager.retry("s")).status, state.clients]).toEqual(["connected", 2]);
});

test("a session keeps its manager's functions from the garbage collector", async () => {
  const { url } = await httpMock();
  const source = `import { McpManager } from "loop-sdk";
    import { testSession } from "loop-sdk/testing";
    const session = await testSession({
      replies: [${JSON.stringify(call("mcp_s_do"))}, "Done."],
      mcpManager: new McpManager({ s: { url: "${url}", apiKey: () => "key", waitMs: 30000 } }),
      permissionPreset: "danger-full-access",
    });
    for (const _ of [1, 2, 3]) await new Promise((done) => setTimeout(done, 10)).then(gc);
    await session.prompt("Go.");
    console.log(session.state.messages[2].content[0].text);
    await session.close();`;
  const { stdout } = await startNode(["--expose-gc", "--input-type=module", "-e", source], { env: { HOME: scratch() } })
    .done;
  expect(stdout).toBe("do {}\n");
});

test("a redirect with another state gets no token", async () => {
  const { state, auth, connect } = await guarded();
  auth.authorize.mockResolvedValue(`${redirectUrl}?code=c&state=other`);
  expect(await connect().ready()).toMatchObject([{ status: "failed" }]);
  expect(state.grants).toEqual([]);
});

test("a sign-in page that is no web page is never handed to the host", async () => {
  const { state, auth, connect } = await guarded();
  state.page = "file:///no-such-page";
  expect(await connect().ready()).toMatchObject([{ status: "failed" }]);
  expect(auth.authorize).not.toHaveBeenCalled();
});

test("what was stored for one server is never sent to another", async () => {
  const [one, other] = [await guarded(), await guarded()];
  await one.connect().ready();
  other.state.stored = one.state.stored;
  expect(await other.connect().ready()).toMatchObject([{ status: "connected" }]);
  expect(other.server.requests[0].headers.authorization).toBeUndefined();
});

test("a client signs in as itself, and a wrong secret is named", async () => {
  const { state, connect } = await guarded();
  const as = (clientSecret) => connect({ auth: { clientId: "robot", clientSecret } }).ready();
  expect((await as("wrong"))[0].error).toContain("invalid_client");
  expect(await as("client-secret-1")).toMatchObject([{ status: "connected" }]);
  expect(state.grants).toEqual(["client_credentials"]);
});

test("tokenParams sets fields of the token request, and what is no field is refused", async () => {
  const { state, connect } = await guarded();
  const client = { clientId: "robot", clientSecret: "client-secret-1" };
  const giving = (fields) => connect({ auth: { ...client, tokenParams: () => fields } }).ready();
  for (const fields of ["an-assertion", { audience: ["a"] }]) {
    expect((await giving(fields))[0].error).toContain("auth.tokenParams must give an object");
  }
  expect(await giving({ grant_type: "other" })).toMatchObject([{ status: "connected" }]);
  expect(state.grants).toEqual(["other"]);
});

test.each([
  [{ auth: {} }, "give authorize and redirectUrl, or clientId and clientSecret"],
  [{ auth: { authorize() {} } }, "give both authorize and redirectUrl"],
  [{ auth: { authorize: "open", redirectUrl } }, "auth.authorize: expected a function"],
  [{ auth: { authorize() {}, redirectUrl, load() {} } }, "give both load and save"],
  [{ auth: { clientID: "a" } }, "unknown field `clientID`"],
  [{ auth: { authorize() {}, redirectUrl }, apiKey: "k" }, "auth doesn't go with an apiKey"],
])("bad options are refused: %j", async (more, message) => {
  const { connect } = await guarded();
  expect(() => connect(more)).toThrow(message);
});
