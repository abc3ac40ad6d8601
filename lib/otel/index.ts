import { type TracerProvider, trace } from "@opentelemetry/api";
import { AgentSession } from "loop-sdk";
import { check, checkOptions } from "../check";
import { Spans } from "./spans";

/** The options of `instrument`. */
export interface InstrumentOptions {
  /** Names the agent in its spans. */
  agentName?: string;
  /** Puts prompts, answers, and tools' arguments and results in the spans. Default: `false`. */
  captureContent?: boolean;
  /** Default: the global one. */
  tracerProvider?: TracerProvider;
}

/**
 * Reports each prompt, model call and tool call of `session` as a span, under the span that is active where the prompt
 * is made. Gives the function that stops it.
 */
export function instrument(session: AgentSession, options: InstrumentOptions = {}): () => void {
  check(session instanceof AgentSession, "session: it must be an AgentSession");
  checkOptions(options, ["agentName", "captureContent", "tracerProvider"]);
  const { agentName, captureContent = false, tracerProvider = trace.getTracerProvider() } = options;
  check(agentName === undefined || typeof agentName === "string", "agentName: it must be a string");
  check(typeof captureContent === "boolean", "captureContent: it must be true or false");
  check(typeof tracerProvider?.getTracer === "function", "tracerProvider: it must be a TracerProvider");

  const spans = new Spans(session, tracerProvider.getTracer("loop-sdk"), agentName);
  const unobserve = session.observe(spans);
  const unsubscribe = captureContent ? session.subscribe((event) => spans.capture(event)) : undefined;
  return () => {
    unobserve();
    unsubscribe?.();
    spans.end();
  };
}
