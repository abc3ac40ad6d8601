// Vercel's AI SDK: nothing saved, plain tools.
import { jsonSchema, stepCountIs, streamText, tool } from "ai";
import { plainTools } from "./plain-tools.mjs";

const PROVIDERS = {
  "openai-completions": async (options) => (await import("@ai-sdk/openai-compatible")).createOpenAICompatible(options),
  "openai-responses": async (options) => (await import("@ai-sdk/openai")).createOpenAI(options).responses,
  "anthropic-messages": async (options) => (await import("@ai-sdk/anthropic")).createAnthropic(options),
};
globalThis.AI_SDK_LOG_WARNINGS = false;

export async function connect({ baseUrl, cwd, api }) {
  const model = (await PROVIDERS[api]({ name: "local", baseURL: baseUrl, apiKey: "none" }))("m");
  const tools = Object.fromEntries(
    plainTools(cwd).map(({ name, description, schema, run }) => [
      name,
      tool({ description, inputSchema: jsonSchema(schema), execute: run }),
    ]),
  );
  return {
    open: () => ({
      async prompt(prompt, onDelta) {
        for await (const delta of streamText({ model, tools, prompt, stopWhen: stepCountIs(1e6) }).textStream)
          onDelta(delta);
      },
    }),
  };
}
