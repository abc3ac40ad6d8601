import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createAgentSession, createBashTool } from "loop-sdk";
import { scriptedModel } from "loop-sdk/testing";
import { describe, expect, test } from "vitest";
import { listen, upstreamProxy, website, withResolver } from "../support/network";
import { call, results, scratch, scripted } from "../support/scratch";
import { canUnshare, type Machine, machines, shellHost } from "../support/shell-host";

/** `-p` makes curl tunnel, as it does for HTTPS. */
const [get, tunnel] = ["curl -fsSL", "curl -fsSLp"];

/** A session whose commands may reach `allow`. The host has a proxy, which stands in for the internet. */
async function online(machine: Machine, allow: string[], { names = [] as string[], env = {}, options = {} } = {}) {
  const [host, proxy] = [shellHost(withResolver(machine, names)), await upstreamProxy()];
  const url = `http://user:pass%40word@127.0.0.1:${proxy.port}`;
  await host.ask("setEnv", { HTTP_PROXY: url, HTTPS_PROXY: url, ...env });
  await host.open("workspace-write", { sandbox: { network: { allow } }, ...options });
  return { host, proxy };
}

describe.runIf(canUnshare).each(machines)("a list of hosts with $name", (machine) => {
  test("listed hosts are reached through the host's proxy, whose password no command sees", async () => {
    const { host, proxy } = await online(machine, ["packages.test", "*.code.test:80"]);
    const { text } = await host.bash(
      `${get} -d body -H 'Host: other.test' http://packages.test/a http://API.code.test./b; ${tunnel} packages.test/c`,
    );
    expect(text).toBe(
      "packages.test http://packages.test/a body\nAPI.code.test. http://API.code.test./b body\npackages.test /c \n",
    );
    const passwords = proxy.requests.map(({ headers }) => headers["proxy-authorization"]);
    expect(passwords).toEqual(Array(3).fill(`Basic ${btoa("user:pass@word")}`));
    expect((await host.bash("env")).text).not.toMatch(new RegExp(`pass%40word|:${proxy.port}\\b`));
  });

  test("no other host is reached, by name, address, port or redirect, and the model is told which", async () => {
    const site = await website();
    const { host, proxy } = await online(machine, ["packages.test", "*.code.test:80"]);
    const urls = [
      ...["other.test", "code.test", "a.code.test:81", "packages.test.other.test", "packages.test@other.test"],
      ...["packages.test/to/http://other.test/", `packages.test/to/http://127.0.0.1:${site.port}/`],
      ...["127.0.0.1", "localhost", "0.0.0.0", "2130706433", "[::ffff:127.0.0.1]"].map((it) => `${it}:${site.port}`),
      `127.0.0.1:${proxy.port}`,
    ];
    const clients = [get, tunnel].flatMap((client) => [client, `${client} --noproxy ''`]);
    const tries = urls.flatMap((url) => clients.map((client) => `${client} 'http://${url}'`));
    tries.push(`${get} -x 127.0.0.1:${proxy.port} --noproxy '' other.test`, `${get} --noproxy '*' other.test`);
    expect(await host.succeeding(tries)).toEqual([]);
    expect(proxy.hosts().sort()).toEqual(["packages.test", "packages.test:80"]);
    expect(site.requests).toEqual([]);

    const { text, denied } = await host.bash("curl -sS https://other.test; curl -sS https://other.test");
    expect(text.match(/^\[.*other\.test:443 is not among the hosts.*\]$/gm)).toHaveLength(1);
    expect(text).not.toContain("require_escalated");
    expect(denied).toMatchObject([{ reason: expect.stringContaining("other.test:443") }]);
  });

  test.runIf(!machine.abi)(
    "npm, pip and git find the proxy, and give up on a refused host",
    async () => {
      const { host, proxy } = await online(machine, ["*.listed.test"]);
      const tools = (site: (tool: string) => string) => [
        `npm view a --registry ${site("npm")}`,
        `python3 -m pip download a --trusted-host pip.listed.test --disable-pip-version-check -i ${site("pip")}`,
        `git ls-remote ${site("git")}/a`,
      ];
      await host.succeeding(tools((tool) => `http://${tool}.listed.test`));
      expect(proxy.hosts()).toEqual(["npm.listed.test", "pip.listed.test", "git.listed.test"]);
      const { text } = await host.bash(tools((tool) => `https://${tool}.other.test`).join("; "));
      expect(text.match(/(?<=^\[.* )\w+(?=\.other\.test:443 is not among)/gm)).toEqual(["npm", "pip", "git"]);
    },
    60_000,
  );

  test("with no network, npm doesn't retry, and the hint names the option", async () => {
    const host = shellHost(withResolver(machine));
    await host.open("workspace-write");
    const { text } = await host.bash("npm config get fetch-retries; curl -sS https://other.test");
    expect(text).toMatch(/^0\n.*other\.test.*no network.*sandbox\.network\.allow/s);
  });

  test("a listed loopback port is forwarded, and no other", async () => {
    const [site, unlisted, sink] = [await website(), await website(), await listen({ host: "127.0.0.1", port: 0 })];
    const { host, proxy } = await online(machine, [`127.0.0.1:${site.port}`, `127.0.0.1:${sink.port}`]);
    const direct = [`127.0.0.1:${site.port}`, `localhost:${site.port}`].map((url) => `${get} --noproxy '*' ${url}`);
    const open = [...direct, `${get} --noproxy '' localhost:${site.port}`];
    const closed = [`${get} 127.0.0.1:${unlisted.port}`, `${get} --noproxy '*' 127.0.0.2:${site.port}`];
    expect(await host.succeeding([...open, ...closed])).toEqual(open);
    await host.bash(`echo > /dev/tcp/127.0.0.1/${sink.port}`);
    await expect.poll(() => sink.count).toBe(1);
    expect([site.requests.length, unlisted.requests, proxy.requests]).toEqual([3, [], []]);
  });

  test("a name opens a private address only if that is listed too, and NO_PROXY is honoured", async () => {
    const [site, unlisted] = [await website(), await website()];
    const names = ["direct.test", "proxied.test"];
    const allow = ["*", "wiki.corp", `127.0.0.1:${site.port}`];
    const { host, proxy } = await online(machine, allow, { names, env: { NO_PROXY: "direct.test" } });
    expect((await host.bash(`${get} direct.test:${site.port}/a`)).text).toBe(`direct.test:${site.port} /a \n`);
    for (const name of names) {
      const { text } = await host.bash(`${tunnel} ${name}:${unlisted.port}`);
      expect(text).toContain(`leads to the private address 127.0.0.1:${unlisted.port}`);
    }
    const closed = [`${get} wiki.corp`, `${get} --noproxy '' 127.0.0.1:${unlisted.port}`];
    expect(await host.succeeding(closed)).toEqual([]);
    expect([unlisted.requests, proxy.requests]).toEqual([[], []]);
  });

  test("another host is asked for once in each command, while it runs", async () => {
    const { host, proxy } = await online(machine, []);
    await host.ask("answerWith", "allowed-once");
    const many = `for n in 1 2 3 4 5; do ${tunnel} asked.test & done; wait; ${get} asked.test`;
    expect((await host.bash(many)).text.match(/^asked\.test/gm)).toHaveLength(6);
    await host.ask("answerWith", "rejected");
    expect((await host.bash(`${get} asked.test`)).text).toContain("The user rejected it.");
    await host.ask("answerWith", "allowed-session");
    await host.bash(`${get} asked.test`);
    expect((await host.bash(`${get} asked.test`)).isError).toBe(false);
    const request = { toolName: "bash", operation: { kind: "network", host: "asked.test", port: 80 } };
    expect(await host.ask("requests")).toMatchObject([request, request, request]);
    expect(proxy.requests).toHaveLength(8);
  });

  test("a request is withdrawn when its command ends", async () => {
    const { host } = await online(machine, []);
    await host.ask("answerWith", undefined);
    await host.bash(`${get} --max-time 1 asked.test`);
    expect(await host.ask("requests")).toHaveLength(1);
    await expect.poll(async () => (await host.ask<{ pendingApprovals: [] }>("state")).pendingApprovals).toEqual([]);
  });

  test("rules beat the list, also when that is the whole network", async () => {
    const rules = { deny: ["network(denied.test)"], allow: ["network(ruled.test)"] };
    const { host } = await online(machine, ["denied.test"], { options: { rules } });
    const tries = ["denied.test", "ruled.test", "other.test"].map((name) => `${get} ${name}`);
    expect(await host.succeeding(tries)).toEqual([tries[1]]);
    await host.open("workspace-write", { sandbox: { network: true }, rules });
    expect(await host.succeeding(tries)).toEqual(tries.slice(1));
  });

  test("a session can't use another's proxy", async () => {
    const { host, proxy } = await online(machine, ["packages.test"]);
    const address = (await host.bash("printf $HTTP_PROXY")).text;
    void host.bash("sleep 600");
    const other = shellHost(withResolver(machine));
    for (const network of [false, { allow: [] }]) {
      await other.open("workspace-write", { sandbox: { network } });
      expect(await other.succeeding([`${get} -x ${address} packages.test`])).toEqual([]);
    }
    expect(proxy.requests).toEqual([]);
  });

  test("a client that ignores NO_PROXY reaches the session's own server", async () => {
    const { host } = await online(machine, []);
    const script = `const server = http.createServer((_, response) => response.end("own")).listen(0, () =>
      child_process.exec("${get} --noproxy x localhost:" + server.address().port, (_, text) => {
        console.log(text);
        process.exit();
      }))`;
    expect((await host.bash(`node -e '${script}'`)).text).toBe("own\n");
  });

  test("the model learns why a connection failed, and an idle session holds nothing", async () => {
    const { host } = await online(machine, ["*.test"], { env: { NO_PROXY: "unknown.test" } });
    await host.call("ls", {});
    const descriptors = () => readdirSync(`/proc/${host.child.pid}/fd`).length;
    const before = descriptors();
    const { text } = await host.bash(`${tunnel} blocked.test; ${tunnel} unknown.test; ${get} a.test`);
    expect(text).toContain("[The host's own proxy refused blocked.test:80, with HTTP status 403.]");
    expect(text).toContain("[Could not connect to unknown.test:80: ");
    // All sessions share the lock on their temp folders.
    await expect.poll(descriptors, { timeout: 20_000 }).toBeLessThanOrEqual(before + 1);
  });
});

test.each([
  [{ allow: ["https://a.test"] }, /sandbox\.network\.allow\[0\].*is not a host/],
  [{ allow: ["127.0.0.1"] }, /needs a port, as in 127\.0\.0\.1:4873/],
  [{ allowed: [] }, /allowed/],
  [["a.test"], /true, false or \{ allow/],
])("sandbox.network %j is refused", async (network, message) => {
  const opening = createAgentSession({ ...scriptedModel([]), sandbox: { network: network as never } });
  await expect(opening).rejects.toThrow(message);
});

describe.runIf(canUnshare)("in a session with full access, the list of hosts still holds", () => {
  const sandbox = { network: { allow: ["packages.test"] } };

  test("for a restricted sub-agent", async () => {
    const site = await website();
    const command = `${get} --noproxy '' 127.0.0.1:${site.port}`;
    const replies = [call("delegate", { agent: "reader", task: "Go" }), call("bash", { command }), "Failed", "Done"];
    const agents = { reader: { description: "Reads.", permissionPreset: "read-only" } };
    const session = await scripted(replies, { permissionPreset: "danger-full-access", sandbox, agents });
    const asked = [];
    session.registerApprovalHandler(({ operation }) => asked.push(operation.kind) && "rejected");
    await session.prompt("Go");
    expect([asked, site.requests.length]).toEqual([["network"], 0]);
  });

  test("for a restricted tool's process that began under a lower preset", async () => {
    const [site, cwd] = [await website(), scratch()];
    const command = `until [ -e go ]; do sleep 0.02; done; ${get} --noproxy '' 127.0.0.1:${site.port}; touch ended`;
    const permissionPreset = "workspace-write";
    const tools = [createBashTool(cwd, { permissionPreset }), "process"];
    const replies = [call("bash", { command, background: true }), "Done"];
    const session = await scripted(replies, { cwd, permissionPreset, sandbox, tools });
    await session.prompt("Go");
    expect(results(session)).toMatchObject([{ isError: false }]);
    await session.setPermissionPreset("danger-full-access");
    writeFileSync(join(cwd, "go"), "");
    await expect.poll(() => existsSync(join(cwd, "ended"))).toBe(true);
    expect(site.requests.length).toBe(0);
  });
});
