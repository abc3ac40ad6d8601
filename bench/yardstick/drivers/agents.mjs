// OpenAI's Agents SDK with tracing off: nothing saved, plain tools.
import { Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, run, setTracingDisabled, tool } from "@openai/agents";
import OpenAI from "openai";
import { plainTools } from "./plain-tools.mjs";

export async function connect({ baseUrl, cwd, api }) {
  setTracingDisabled(true);
  const Model = api === "openai-responses" ? OpenAIResponsesModel : OpenAIChatCompletionsModel;
  const model = new Model(new OpenAI({ baseURL: baseUrl, apiKey: "none" }), "m");
  const tools = plainTools(cwd).map(({ name, description, schema, run }) =>
    tool({ name, description, parameters: schema, execute: run }),
  );
  const agent = new Agent({ name: "agent", instructions: "Help.", model, tools });
  return {
    open: () => ({
      async prompt(text, onDelta) {
        const result = await run(agent, text, { stream: true, maxTurns: 1e6 });
        for await (const { type, data } of result)
          if (type === "raw_model_stream_event" && data.type === "output_text_delta") onDelta(data.delta);
        await result.completed;
      },
    }),
  };
}
