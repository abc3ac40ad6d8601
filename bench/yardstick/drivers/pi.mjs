// pi's coding-agent SDK: saved sessions and coding tools, no sandbox.
import { mkdirSync, writeFileSync } from "node:fs";
import { createAgentSession, ModelRuntime, SessionManager } from "@earendil-works/pi-coding-agent";
import { deltasTo } from "./listener.mjs";

export async function connect({ baseUrl, cwd, dataDir }) {
  const local = {
    baseUrl,
    apiKey: "none",
    api: "openai-completions",
    models: [{ id: "m", contextWindow: 100_000_000 }],
  };
  mkdirSync(dataDir, { recursive: true });
  writeFileSync(`${dataDir}/models.json`, JSON.stringify({ providers: { local } }));
  const modelRuntime = await ModelRuntime.create({
    authPath: `${dataDir}/auth.json`,
    modelsPath: `${dataDir}/models.json`,
  });
  const model = modelRuntime.getModel("local", "m");
  const sessionDir = `${dataDir}/sessions`;
  return {
    list: () => SessionManager.list(cwd, sessionDir),
    async open({ resume }) {
      const sessionManager = SessionManager[resume ? "continueRecent" : "create"](cwd, sessionDir);
      const { session } = await createAgentSession({ cwd, agentDir: dataDir, model, modelRuntime, sessionManager });
      return {
        prompt(text, onDelta) {
          session.subscribe(deltasTo(onDelta));
          return session.prompt(text);
        },
      };
    },
  };
}
