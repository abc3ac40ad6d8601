// Loop as users get it: saved sessions, sandboxed shell, default tools.
import { createRequire } from "node:module";
import { deltasTo } from "./listener.mjs";

const loop = createRequire(new URL("../../../package.json", import.meta.url))("loop-sdk");

export async function connect({ baseUrl, cwd, dataDir, api, hostTools, readsDrafts, iterates }) {
  const plain = hostTools && (await import("./plain-tools.mjs")).plainTools(cwd);
  const tools = plain?.map(({ name, description, schema, run }) => ({
    name,
    description,
    parameters: schema,
    execute: run,
  }));
  const modelRuntime = loop.createProviderRuntime({
    id: "local",
    kind: "custom",
    name: "Local",
    baseUrl,
    api,
    authentication: "none",
    models: [{ id: "m", contextWindow: 100_000_000, maxTokens: 4096 }],
  });
  const model = modelRuntime.getModel("local", "m");
  const sessionDir = `${dataDir}/sessions`;
  return {
    list: () => loop.SessionManager.list(cwd, sessionDir),
    async open({ resume }) {
      const sessionManager = await loop.SessionManager[resume ? "continueRecent" : "create"](cwd, sessionDir);
      const { session } = await loop.createAgentSession({
        cwd,
        agentDir: dataDir,
        model,
        modelRuntime,
        sessionManager,
        permissionPreset: "workspace-write",
        maxTurns: 1e6,
        tools,
      });
      return {
        async prompt(text, onDelta) {
          const listener = deltasTo(onDelta, readsDrafts);
          if (iterates) {
            for await (const event of session.stream(text)) listener(event);
          } else {
            session.subscribe(listener);
            await session.prompt(text);
          }
        },
      };
    },
  };
}
