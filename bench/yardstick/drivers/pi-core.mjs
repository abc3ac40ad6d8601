// pi's bare loop, with its leanest imports: nothing saved, plain tools.
import { Agent } from "@earendil-works/pi-agent-core";
import { deltasTo } from "./listener.mjs";
import { plainTools } from "./plain-tools.mjs";

export async function connect({ baseUrl, cwd, api, readsDrafts }) {
  const { streamSimple } = await import(`@earendil-works/pi-ai/api/${api}`);
  const model = {
    id: "m",
    name: "m",
    provider: "local",
    api,
    baseUrl,
    reasoning: false,
    input: ["text"],
    contextWindow: 100_000_000,
    maxTokens: 4096,
    cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
  };
  const tools = plainTools(cwd).map(({ name, description, schema, run }) => ({
    name,
    label: name,
    description,
    parameters: schema,
    execute: async (_, args) => ({ content: [{ type: "text", text: await run(args) }], details: {} }),
  }));
  const streamFn = (model, context, options) => streamSimple(model, context, { ...options, apiKey: "none" });
  return {
    open() {
      const agent = new Agent({ initialState: { systemPrompt: "Help.", model, tools }, streamFn });
      return {
        prompt(text, onDelta) {
          agent.subscribe(deltasTo(onDelta, readsDrafts));
          return agent.prompt(text);
        },
      };
    },
  };
}
