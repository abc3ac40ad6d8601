// Maps Loop's data to the attributes of the GenAI semantic conventions, v1.41.0.

import type { Attributes } from "@opentelemetry/api";
import type { AssistantMessage, ContentBlock, Message, Usage } from "loop-sdk";

/** The providers that the conventions know by another name. */
const PROVIDERS = new Map([
  ["amazon-bedrock", "aws.bedrock"],
  ["azure", "azure.ai.openai"],
  ["google", "gcp.gemini"],
  ["google-vertex", "gcp.vertex_ai"],
  ["mistral", "mistral_ai"],
  ["xai", "x_ai"],
]);

export function modelAttributes(provider: string, model: string): Attributes {
  return { "gen_ai.provider.name": PROVIDERS.get(provider) ?? provider, "gen_ai.request.model": model };
}

export function usageAttributes({ input, output, cacheRead, cacheWrite }: Usage): Attributes {
  return {
    // The conventions count cached tokens as input too.
    "gen_ai.usage.input_tokens": input + cacheRead + cacheWrite,
    "gen_ai.usage.output_tokens": output,
    "gen_ai.usage.cache_read.input_tokens": cacheRead,
    "gen_ai.usage.cache_creation.input_tokens": cacheWrite,
  };
}

export function finishReason(reason: AssistantMessage["stopReason"]): string {
  return reason === "toolUse" ? "tool_call" : reason;
}

/** The value of `gen_ai.input.messages` or `gen_ai.output.messages`. */
export function messagesAttribute(messages: Message[]): string {
  return JSON.stringify(
    messages.map((message) => ({
      role: message.role,
      parts: partsOf(message.content),
      finish_reason: message.role === "assistant" ? finishReason(message.stopReason) : undefined,
    })),
  );
}

/** Images are left out: one would be larger than all the rest of a trace. */
export function partsOf(content: string | readonly ContentBlock[]): object[] {
  if (typeof content === "string") return [{ type: "text", content }];
  return content.flatMap((block): object[] => {
    if (block.type === "text") return [{ type: "text", content: block.text }];
    if (block.type === "thinking") return [{ type: "reasoning", content: block.thinking }];
    if (block.type !== "toolCall") return [];
    return [{ type: "tool_call", id: block.id, name: block.name, arguments: block.arguments }];
  });
}
