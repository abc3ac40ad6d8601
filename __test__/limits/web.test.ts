// The limits of docs/reference/limits.md under "Web".

import { expect, test, vi } from "vitest";
import { site } from "../support/assistant";
import { cappedCase, PATIENT, range, testWaits } from "../support/capped";
import { call, results, scripted } from "../support/scratch";

vi.setConfig(PATIENT);

/** The texts of the results of `calls`, which are made in one reply. */
async function answers(options, ...calls) {
  const session = await scripted([{ toolCalls: calls.flatMap(({ toolCalls }) => toolCalls) }, "Done."], options);
  await session.prompt("Go.");
  return results(session).map(({ text }) => text);
}

async function fetched(answer, ...paths) {
  const { url, host } = await site(answer);
  const calls = paths.map((path) => call("web_fetch", { url: typeof path === "string" ? url + path : path(url) }));
  return answers({ tools: ["web_fetch"], web: { allowHosts: [host] } }, ...calls);
}

test("redirects and a URL", async () => {
  function countDown(request, response) {
    const left = Number(request.url.slice(1));
    if (left > 0) response.writeHead(302, { location: `/${left - 1}` });
    response.end("Here");
  }
  const sized = (bytes) => (url) => `${url}/`.padEnd(bytes, "a");
  expect(await fetched(countDown, "/10", "/11", sized(8192), sized(8193))).toEqual(
    ["Here", "more than 10 times", "Here", "up to 8 KiB"].map((words) => expect.stringContaining(words)),
  );
});

test("nesting of elements", async () => {
  const nested = (request, response) => response.end(`${"<div>".repeat(request.url.slice(1) - 1)}<b>deep</b>`);
  expect(await fetched(nested, "/128", "/129")).toEqual(
    ["\n**deep**\n", "\ndeep\n"].map((words) => expect.stringContaining(words)),
  );
});

test("search results", async () => {
  const hits = range(21).map((at) => ({ title: `Hit ${at}`, url: "https://a.example/" }));
  const { url } = await site((_, response) => response.end(JSON.stringify({ web: { results: hits } })));
  const options = { tools: ["web_search"], web: { braveApiKey: "key", searchUrl: url } };
  const [most, over] = await answers(options, ...[20, 21].map((count) => call("web_search", { query: "a", count })));
  expect([most.match(/Hit \d+/g).length, over]).toEqual([20, expect.stringContaining("maximum of 20")]);
});

const fetchPage = ({ answer, url, host }) =>
  answer("web_fetch", { url }, { tools: ["web_fetch"], web: { allowHosts: [host] } });
async function serving(answer) {
  const { url, host } = await site(answer);
  return { url, host };
}

test("a search gives 5 results unless it asks for more", async () => {
  const results = range(20).map((at) => ({
    title: `Hit ${at}`,
    url: "https://a.example/",
    description: "z".repeat(801),
  }));
  const work = ({ answer, url }) =>
    answer("web_search", { query: "a" }, { tools: ["web_search"], web: { braveApiKey: "key", searchUrl: url } });
  const text = await cappedCase(
    work,
    await serving((_, response) => response.end(JSON.stringify({ web: { results } }))),
  );
  expect(text.match(/z{9,}/g).map(({ length }) => length)).toEqual(Array(5).fill(800));
});

testWaits([["a call", 30, fetchPage, /30/, () => serving(() => {})]]);
