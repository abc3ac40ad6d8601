import { context, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { createModelRuntime, ProviderError } from "loop-sdk";
import { instrument } from "loop-sdk/otel";
import { beforeEach, expect, test } from "vitest";
import { call, eventsOf, failureOf, opened, scripted } from "../support/scratch";
import { modelServer } from "../support/server";

const exporter = new InMemorySpanExporter();
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }));
beforeEach(() => exporter.reset());

const within = (name, work) =>
  trace.getTracer("host").startActiveSpan(name, (span) => work().finally(() => span.end()));
const spans = () => exporter.getFinishedSpans();
const named = (name) => spans().filter((span) => span.name.startsWith(name));

/** Each span as the names from its root down, in the order in which they ended. */
function paths() {
  const parent = (span) => spans().find((other) => other.spanContext().spanId === span.parentSpanContext?.spanId);
  const path = (span) => (parent(span) ? `${path(parent(span))} > ${span.name}` : span.name);
  return spans().map(path);
}

const lookUp = {
  name: "look_up",
  description: "Looks up",
  parameters: { type: "object" },
  execute: () => within("query", async () => "SECRET result"),
};
const usage = { input: 10, output: 2, cacheRead: 5, cacheWrite: 1 };
const task = () =>
  scripted([{ ...call("look_up", { q: "SECRET argument" }), usage }, "SECRET answer"], { tools: [lookUp] });

test("a prompt, its model calls and its tool calls nest under the host's span, with no text", async () => {
  const session = await task();
  const events = eventsOf(session);
  instrument(session, { agentName: "support" });
  await within("request", () => session.prompt("SECRET prompt"));
  expect(paths()).toEqual([
    "request > invoke_agent support > chat scripted",
    "request > invoke_agent support > execute_tool look_up > query",
    "request > invoke_agent support > execute_tool look_up",
    "request > invoke_agent support > chat scripted",
    "request > invoke_agent support",
    "request",
  ]);
  const [chat, , tool, , agent] = spans();
  expect([chat.kind, tool.kind, agent.kind]).toEqual([SpanKind.CLIENT, SpanKind.INTERNAL, SpanKind.INTERNAL]);
  expect(chat.attributes).toEqual({
    "gen_ai.operation.name": "chat",
    "gen_ai.conversation.id": session.sessionId,
    "gen_ai.provider.name": "scripted",
    "gen_ai.request.model": "scripted",
    "gen_ai.response.finish_reasons": ["tool_call"],
    "gen_ai.usage.input_tokens": 16,
    "gen_ai.usage.output_tokens": 2,
    "gen_ai.usage.cache_read.input_tokens": 5,
    "gen_ai.usage.cache_creation.input_tokens": 1,
    "loop.purpose": "reply",
  });
  expect(tool.attributes).toMatchObject({ "gen_ai.tool.name": "look_up", "gen_ai.tool.call.id": "call_1_1" });
  expect(agent.attributes).toMatchObject({ "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support" });
  expect(JSON.stringify(spans().map(({ attributes, events, status }) => [attributes, events, status]))).not.toMatch(
    /SECRET/,
  );
  expect([events.filter(({ type }) => type === "trace"), session.state.listenerErrors]).toEqual([[], []]);
});

test("text goes in when asked for", async () => {
  const session = await task();
  instrument(session, { captureContent: true });
  await session.prompt("SECRET prompt");
  const [[agent], [tool]] = [named("invoke_agent"), named("execute_tool")];
  const parts = (content) => [{ type: "text", content }];
  const parsed = (span, name) => JSON.parse(span.attributes[`gen_ai.${name}`]);
  expect(parsed(agent, "input.messages")).toEqual([{ role: "user", parts: parts("SECRET prompt") }]);
  expect(parsed(agent, "output.messages")).toEqual([
    { role: "assistant", parts: parts("SECRET answer"), finish_reason: "stop" },
  ]);
  expect(parsed(tool, "tool.call.arguments")).toEqual({ q: "SECRET argument" });
  expect(parsed(tool, "tool.call.result")).toEqual(parts("SECRET result"));
});

test("sessions that run at once, and prompts in a row, each go under their own span", async () => {
  const sessions = [await scripted(["a", "b"]), await scripted(["c"])];
  const [stop] = sessions.map((session) => instrument(session));
  await Promise.all(sessions.map((session, at) => within(`request ${at}`, () => session.prompt("Hi"))));
  await within("later", () => sessions[0].prompt("Hi"));
  const roots = paths().flatMap((path) => (path.endsWith("scripted") ? path.split(" > ")[0] : []));
  expect(roots.sort()).toEqual(["later", "request 0", "request 1"]);
  stop();
  exporter.reset();
  await failureOf(sessions[0].prompt("Hi"));
  expect(spans()).toEqual([]);
});

test("a delegate's spans go under its call, and a compaction has its own", async () => {
  const replies = [call("delegate", { task: "Look" }), call("ls"), "Found.", "Done.", "More.", "Summary"];
  const session = await scripted(replies, { delegation: true });
  instrument(session);
  await session.prompt("Go");
  expect(paths()).toContain("invoke_agent > execute_tool delegate > invoke_agent subagent > execute_tool ls");
  await session.prompt("Again");
  await within("tidy", () => session.compact());
  expect([paths().at(-2), spans().at(-2).attributes["loop.purpose"]]).toEqual(["tidy > chat scripted", "compaction"]);
});

test("failures are marked by their code alone, and a retry is an event", async () => {
  const busy = new ProviderError("SECRET", { status: 529, retryable: true });
  const session = await scripted([{ error: busy }, call("read", { path: "none" }), { error: "SECRET" }]);
  instrument(session);
  await failureOf(session.prompt("Go"));
  expect(spans().map(({ attributes }) => attributes["error.type"])).toEqual([
    undefined,
    "TOOL_FAILED",
    "PROVIDER_ERROR",
    "PROVIDER_ERROR",
  ]);
  expect(spans().at(-1).status).toEqual({ code: SpanStatusCode.ERROR });
  expect(spans()[0].events).toMatchObject([{ name: "loop.retry", attributes: { "http.response.status_code": 529 } }]);
});

test("a deferred approval is no failure", async () => {
  const session = await scripted([call("write", { path: "a", content: "" })], { permissionPreset: "read-only" });
  session.registerApprovalHandler(() => "deferred");
  instrument(session);
  await failureOf(session.prompt("Go"));
  expect(spans().map(({ status }) => status.code)).toEqual(Array(3).fill(SpanStatusCode.UNSET));
  expect(named("execute_tool")[0].events).toMatchObject([{ attributes: { "loop.outcome": "deferred" } }]);
  expect(named("invoke_agent")[0].attributes["loop.outcome"]).toBe("APPROVAL_PENDING");
});

test("bad options are refused by name, and an observer that throws harms nothing", async () => {
  const session = await scripted(["Fine."]);
  expect(() => instrument({ session })).toThrow(/AgentSession/);
  expect(() => instrument(session, { content: true })).toThrow(/`content`/);
  expect(() => instrument(session, { captureContent: "false" })).toThrow(/captureContent/);
  session.observe({ onTrace: () => JSON.parse("") });
  expect([(await session.prompt("Hi")).text, session.state.listenerErrors.length]).toEqual(["Fine.", 3]);
});

test.each([
  ["amazon-bedrock", "aws.bedrock"],
  ["azure", "azure.ai.openai"],
  ["google-vertex", "gcp.vertex_ai"],
])("%s has the name that the conventions give it", async (provider, name) => {
  const { baseUrl } = await modelServer(() => ({ status: 400, body: {} }), { strict: false });
  const env = { LOOP_CLOUD_CREDENTIALS: "off", GOOGLE_CLOUD_PROJECT: "p" };
  const session = await opened({ modelRuntime: createModelRuntime({ provider, baseUrl, apiKey: "key", env }) });
  instrument(session);
  await failureOf(session.prompt("Go."));
  expect(named("chat")[0].attributes["gen_ai.provider.name"]).toBe(name);
});
