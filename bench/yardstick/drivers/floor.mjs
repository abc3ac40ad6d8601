// The least that Node itself needs for the same exchange: node:http, each message encoded once,
// no validation, events, saving or sandbox. Not an SDK: it shows how much room there is.
import { request } from "node:http";
import { plainTools } from "./plain-tools.mjs";

export async function connect({ baseUrl, cwd }) {
  const tools = Object.fromEntries(plainTools(cwd).map(({ name, run }) => [name, run]));

  async function complete(history, onDelta) {
    const response = await new Promise((resolve, reject) =>
      request(`${baseUrl}/chat/completions`, { method: "POST" }, resolve)
        .on("error", reject)
        .end(Buffer.concat([Buffer.from('{"model":"m","stream":true,"messages":['), ...history, Buffer.from("]}")])),
    );
    const calls = [];
    let rest = "";
    for await (const chunk of response.setEncoding("utf8")) {
      const events = (rest + chunk).split("\n\n");
      rest = events.pop();
      for (const event of events) {
        const delta = event[6] === "{" && JSON.parse(event.slice(6)).choices[0]?.delta;
        if (delta?.content) onDelta(delta.content);
        for (const part of delta?.tool_calls ?? [])
          if (part.id) calls[part.index] = part;
          else calls[part.index].function.arguments += part.function.arguments;
      }
    }
    return calls;
  }

  return {
    open: () => ({
      async prompt(content, onDelta) {
        const history = [Buffer.from(JSON.stringify({ role: "user", content }))];
        const add = (message) => history.push(Buffer.from(`,${JSON.stringify(message)}`));
        for (;;) {
          const calls = await complete(history, onDelta);
          if (calls.length === 0) return;
          add({ role: "assistant", tool_calls: calls });
          for (const { id, function: call } of calls)
            add({ role: "tool", tool_call_id: id, content: await tools[call.name](JSON.parse(call.arguments)) });
        }
      },
    }),
  };
}
