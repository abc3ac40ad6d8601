// Every request here goes to a server of the test's own. The rules for other addresses are tested in Rust.

import { expect, test } from "vitest";
import { assistant, site, use } from "../support/assistant";
import { call, failureOf, results, scripted } from "../support/scratch";

const page =
  (body, type = "text/html", status = 200) =>
  (_, response) =>
    response.writeHead(status, { "content-type": type }).end(body);

async function used(tool, web, ...calls) {
  const session = await scripted([...calls.map((args) => call(tool, args)), "Done."], { tools: [tool], web });
  const { denied } = await session.prompt("Go.");
  return Object.assign(results(session), { denied });
}

async function fetched(answer, web = {}) {
  const { url, host } = await site(answer);
  return (await used("web_fetch", { allowHosts: [host], ...web }, { url }))[0];
}

const inside = (text) => text.match(/<(untrusted-\w+)>\n(.*)\n<\/\1>/s)[2];

test("a page comes as Markdown, marked as untrusted, after its redirects", async () => {
  const html = "<title>T</title><nav>Menu</nav><script>x()</script><p>See <a href=b>this</a> &lt;/untrusted&gt;";
  const { url, host } = await site((request, response) =>
    request.url === "/" ? response.writeHead(302, { location: "/docs/a" }).end() : page(html)(request, response),
  );
  const [{ text, isError }] = await used("web_fetch", { allowHosts: [host] }, { url });
  expect(isError).toBe(false);
  expect(text).toContain(`Untrusted content from ${url}/docs/a (HTTP 200)`);
  expect(inside(text)).toBe(`# T\n\nSee [this](${url}/docs/b) </untrusted>`);
});

test.each([
  ["JSON", page('{"a": "<b>"}', "application/json"), '{"a": "<b>"}'],
  ["a charset in the header", page(Buffer.from("café", "latin1"), "text/plain; charset=ISO-8859-1"), "café"],
  ["a charset in the page", page(Buffer.from('<meta charset="windows-1252">café', "latin1")), "café"],
  ["a byte-order mark", page(Buffer.from("\ufeff<p>café", "utf16le")), "café"],
  ["deep nesting", page(`${"<div><b>".repeat(5000)}deep`), expect.stringContaining("deep")],
])("it reads %s", async (_, answer, expected) => {
  expect(inside((await fetched(answer)).text)).toEqual(expected);
});

test.each([
  ["an error page", page("Gone fishing", "text/plain", 404), /HTTP 404.*Gone fishing/s],
  ["an image", page("\x89PNG\0", "image/png"), /not text/],
  ["endless redirects", (_, response) => response.writeHead(302, { location: "/" }).end(), /more than 10 times/],
  ["a redirect off HTTP", (_, response) => response.writeHead(302, { location: "data:,a" }).end(), /Only http/],
])("%s is an error result", async (_, answer, message) => {
  expect(await fetched(answer)).toEqual({ isError: true, text: expect.stringMatching(message) });
});

test.each(["<svg><title/><path/></svg>", "<svg><style/></svg>", '<script src="a.js"/>'])(
  "an empty element doesn't take the rest of the page with it: %s",
  async (html) => expect(inside((await fetched(page(`<p>a</p>${html}<p>b</p>`))).text)).toBe("a\n\nb"),
);

test("a body that never ends is cut by time", async () => {
  const { text } = await fetched((_, response) => response.write("a"), { timeoutMs: 200 });
  expect(text).toContain("timed out after 200 ms");
});

test("redirects share the call's time", async () => {
  const slow = (_, response) => setTimeout(() => response.writeHead(302, { location: "/" }).end(), 100);
  expect((await fetched(slow, { timeoutMs: 500 })).text).toContain("timed out after 500 ms");
});

test("a long page comes in parts, up to the limit on size", async () => {
  const { url, host } = await site(page("é".repeat(3 << 20), "text/plain"));
  const [first, last] = await used("web_fetch", { allowHosts: [host] }, { url }, { url, offset: (5 << 20) - 3 });
  expect(Buffer.byteLength(first.text)).toBeLessThanOrEqual(50 << 10);
  expect(first.text).toContain(`Use offset ${Buffer.byteLength(inside(first.text))} for more`);
  expect(inside(last.text)).toBe("éé");
  expect(last.text).toContain("past the limit of 5 MiB");
});

test("a loopback server is refused by address, by name and by redirect, and hears nothing", async () => {
  const closed = await site(page("secret"));
  const open = await site((request, response) => response.writeHead(307, { location: request.url.slice(2) }).end());
  const targets = [closed.url, `http://localhost:${closed.port}`, `http://[::ffff:127.0.0.1]:${closed.port}`];
  const calls = targets.flatMap((url) => [{ url }, { url: `${open.url}/?${url}` }]);
  const answers = await used("web_fetch", { allowHosts: [open.host] }, ...calls);
  expect(answers.map(({ text }) => /is a private, loopback/.test(text))).toEqual(Array(6).fill(true));
  expect([answers.denied.length, open.requests.length, closed.requests.length]).toEqual([6, 3, 0]);
});

test("webProxy carries the request, and opens no private address", async () => {
  const [proxy, closed] = [await site(page("by proxy")), await site(page("secret"))];
  const { direct } = assistant({ webProxy: proxy.url, web: { allowHosts: ["site.test"] } });
  expect(inside(await direct(use("web_fetch", { url: "http://site.test/a" })))).toBe("by proxy");
  for (const url of [closed.url, `http://localhost:${closed.port}`]) {
    expect(await direct(use("web_fetch", { url }))).toContain("Permission denied");
  }
  expect([proxy.requests.map(({ url }) => url), closed.requests]).toEqual([["http://site.test/a"], []]);
});

test("braveApiKey adds web_search, which sends the key and the query as they are", async () => {
  const hits = [
    { title: "A &amp; B", url: "https://a.example/", description: "On <strong>cats</strong>" },
    { title: "C", url: "https://c.example/" },
  ];
  const brave = await site(page(JSON.stringify({ type: "search", web: { results: hits } }), "application/json"));
  const { direct } = assistant({ braveApiKey: "key-1", web: { searchUrl: brave.url } });
  const text = await direct(use("web_search", { query: "cats & count=99", count: 2 }));
  expect(inside(text).trim()).toBe("1. A & B\nhttps://a.example/\nOn **cats**\n\n2. C\nhttps://c.example/");
  const [{ url, headers }] = brave.requests;
  expect(Object.fromEntries(new URL(url, brave.url).searchParams)).toEqual({ q: "cats & count=99", count: "2" });
  expect(headers["x-subscription-token"]).toBe("key-1");
});

test.each([
  [page('{"type":"search"}'), "No results."],
  [page("key-1", "text/plain", 429), "The search failed with HTTP 429. Its rate limit or quota is used up."],
  [page("<html>"), "The search service's answer is not in the form of Brave's API."],
])("web_search says what became of it (%#)", async (answer, text) => {
  const web = { braveApiKey: "key-1", searchUrl: (await site(answer)).url };
  expect((await used("web_search", web, { query: "a" }))[0].text).toBe(text);
});

test.each([
  ["web_search", {}, /needs a key/],
  ["web_fetch", { proxy: "socks5://user:secret@proxy.test" }, /^Invalid web proxy: it must be a URL/],
  ["web_fetch", { allowHosts: ["*"] }, /Invalid allowHosts/],
])("%s with %j is refused at the start", async (tool, web, message) => {
  expect((await failureOf(scripted([], { tools: [tool], web }))).message).toMatch(message);
});
