import type { Attributes } from "@opentelemetry/api";
import type { AssistantMessage, ContentBlock, Message, Usage } from "loop-sdk";
export declare function modelAttributes(provider: string, model: string): Attributes;
export declare function usageAttributes({ input, output, cacheRead, cacheWrite }: Usage): Attributes;
export declare function finishReason(reason: AssistantMessage["stopReason"]): string;
/** The value of `gen_ai.input.messages` or `gen_ai.output.messages`. */
export declare function messagesAttribute(messages: Message[]): string;
/** Images are left out: one would be larger than all the rest of a trace. */
export declare function partsOf(content: string | readonly ContentBlock[]): object[];
