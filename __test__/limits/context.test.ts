// The limits of docs/reference/limits.md under "Context and settings".

import { discoverSkills } from "loop-sdk";
import { expect, test, vi } from "vitest";
import { capped, containing, MIB, PATIENT, range, testEdges } from "../support/capped";
import { scratch } from "../support/scratch";

vi.setConfig(PATIENT);

const filesOf = (count, make) => Object.fromEntries(range(count).map(make));
const importing = (files) => ({ ...files, "AGENTS.md": `@${Object.keys(files).join(" @")}` });
const SKILL = "---\ndescription: marked\n---\nDo it.";

/** How often the word "marked" is in the system prompt, and why the first file that was skipped is not. */
async function loaded({ calling, count, cwd }) {
  const session = await calling([["ls", { limit: 1 }]], { cwd, skills: true });
  return [count(session.modelRuntime.requests[0].systemPrompt, "marked"), session.skippedFiles[0]?.reason];
}
const loading = (name, sizes, files, within, past, reason) => [
  name,
  sizes,
  loaded,
  [within, null],
  [past, containing(reason)],
  (size) => ({ cwd: scratch(files(size)) }),
];

/** The request that follows a compaction of a reply with `toolCalls`. */
async function afterCompaction({ testSession }, toolCalls, options) {
  const session = await testSession({ replies: [{ toolCalls }, "Read", "More", "Summary", "Done"], ...options });
  for (const prompt of ["Read", "More"]) await session.prompt(prompt);
  await session.compact();
  await session.prompt("Go");
  return JSON.stringify(session.modelRuntime.requests.at(-1));
}
const compacting = (work) =>
  `(forms) => (${work})({ ...forms, compacted: (...given) => (${afterCompaction})(forms, ...given) })`;

testEdges([
  loading(
    "imports, with AGENTS.md",
    [200, 201, 1000],
    (size) => importing(filesOf(size - 1, (at) => [`${at}.md`, "marked"])),
    199,
    199,
    "200 imported files",
  ),
  loading(
    "a chain of imports",
    [5, 6, 100],
    (size) => ({
      ...filesOf(size, (at) => [`${at}.md`, at + 1 < size ? `marked @${at + 1}.md` : "marked"]),
      "AGENTS.md": "@0.md",
    }),
    5,
    5,
    "5 deep",
  ),
  loading(
    "imports together",
    [MIB, MIB + 1],
    (size) => importing({ "a.md": "marked", "b.md": "marked".padEnd(size - 6, ".") }),
    2,
    1,
    "1 MiB",
  ),
  loading(
    "groups of skills",
    [1000, 1001, 2000],
    (size) => filesOf(size, (at) => [`.claude/skills/${at}/notes`, ""]),
    0,
    0,
    "1000 groups",
  ),
  loading(
    "nested groups of skills",
    [4, 5, 100],
    (size) => ({ [`.claude/skills/${"a/".repeat(size)}s/SKILL.md`]: SKILL }),
    1,
    0,
    "4 deep",
  ),
  loading(
    "a skill's name",
    [128, 129],
    (size) => ({ [`.claude/skills/${"s".repeat(size)}/SKILL.md`]: SKILL }),
    1,
    0,
    "128",
  ),
  [
    "skills, and their list in the prompt",
    [1000, 1001],
    async ({ testSession, keyed, size }) => {
      const files = keyed(size, (at) => [
        `.claude/skills/s${at}/SKILL.md`,
        `---\ndescription: ${"d".repeat(99)}\n---\nB`,
      ]);
      const [session, bare] = [await testSession({ files, skills: true }), await testSession({ skills: true })];
      return [session.skippedFiles.length, session.systemPrompt.length - bare.systemPrompt.length < 17 * 1024];
    },
    [0, true],
    [1, true],
  ],
  [
    "a subfolder's instructions, in KiB",
    [31, 32, 800],
    async ({ calling, messageText, count, size }) => {
      const files = { "a/AGENTS.md": "0123456\n".repeat(128 * size), "a/b": "" };
      const { modelRuntime } = await calling([["read", { path: "a/b" }]], { files });
      const sent = modelRuntime.requests[1].messages.map(messageText).join("");
      return [Math.round(count(sent, "0123456") / 128), sent.includes("are cut")];
    },
    [31, false],
    [32, true],
  ],
  [
    "a note to remember",
    [4096, 4097],
    ({ change, size }) => change("remember", { note: "x".repeat(size) }, { tools: ["remember"] }),
    /^Saved/,
    /1 to 4096 bytes/,
  ],
  [
    "memory, with the note",
    [64 << 10, (64 << 10) + 1],
    ({ change, size }) =>
      change(
        "remember",
        { note: "a" },
        { tools: ["remember"], files: { ".loop/memory.md": "\n".padStart(size - 4, "x") } },
      ),
    /^Saved/,
    /full, at 64 KiB/,
  ],
  [
    "the paths of a command that bring in instructions",
    [32, 33, 200],
    async ({ calling, keyed, count, size }) => {
      const files = keyed(size, (at) => [`${at}/AGENTS.md`, "marked"]);
      const { modelRuntime } = await calling([["bash", { command: `true ${Object.keys(files).join(" ")}` }]], {
        files,
      });
      return count(JSON.stringify(modelRuntime.requests[1].messages), "marked");
    },
    32,
    32,
  ],
  ...["read", "write"].map((name) => [
    `the files of ${name} that are named after compaction`,
    [100, 101, 300],
    compacting(async ({ compacted, keyed, many, size, name }) => {
      const toolCalls = many(size, (at) => ({
        name,
        arguments: { path: `note${at}`, ...(name === "write" && { content: "" }) },
      }));
      const sent = await compacted(toolCalls, {
        permissionPreset: "workspace-write",
        files: name === "read" ? keyed(size, (at) => [`note${at}`, ""]) : {},
      });
      return [sent.match(/\bnote\d+/g).length, / and \d+ more/.test(sent)];
    }),
    [100, false],
    [100, true],
    () => ({ name }),
  ]),
  [
    "the skills that are kept after compaction, of nearly 4 KiB each",
    [16, 17, 100],
    compacting(async ({ compacted, keyed, many, count, size }) => {
      const text = `---\ndescription: D\n---\n${"marked".padEnd(3850, ".")}`;
      const files = keyed(size, (at) => [`.claude/skills/s${at}/SKILL.md`, text]);
      const toolCalls = many(size, (at) => ({ name: "read_skill", arguments: { name: `s${at}` } }));
      return count(await compacted(toolCalls, { files, skills: true }), "marked");
    }),
    16,
    16,
  ],
]);

test.each([
  ["AGENTS.md", "Be brief."],
  [".loop/memory.md", "A note."],
  [".agents/skills/a/SKILL.md", "---\nname: a\ndescription: A\n---\nDo it."],
  ["data/settings.json", "{}"],
])("%s", async (name, text) => {
  const work = async ({ createAgentSession, scriptedModel }, { cwd }) => {
    const { session } = await createAgentSession({ cwd, agentDir: `${cwd}/data`, skills: true, ...scriptedModel([]) });
    return session.skippedFiles;
  };
  const outcome = (bytes) => capped(work, { cwd: scratch({ [name]: text.padEnd(bytes) }) });
  expect(await outcome(MIB)).toEqual([]);
  expect(JSON.stringify(await outcome(MIB + 1))).toMatch(new RegExp(`${name}.*limit of 1 MiB`));
});

test.each([
  [
    "provider.json",
    '{ "id": "p", "api": "openai-completions", "baseUrl": "http://127.0.0.1", "models": [{ "id": "m" }] }',
  ],
  ["mcp.json", '{ "mcpServers": {} }'],
])("%s", async (name, text) => {
  const work = async ({ loadProviderRuntime, McpManager }, { path }) => {
    await (path.endsWith("mcp.json") ? new McpManager(path).close() : loadProviderRuntime(path));
    return "Read";
  };
  const outcome = (bytes) => capped(work, { path: `${scratch({ [name]: text.padEnd(bytes) })}/${name}` });
  expect(await outcome(MIB)).toBe("Read");
  expect((await outcome(MIB + 1)).message).toMatch(new RegExp(`${name}.*limit of 1 MiB`));
});

test("a skill's front matter and description", async () => {
  const nested = (levels) => `globs: ${"[".repeat(levels - 1)}${"]".repeat(levels - 1)}`;
  const aliases = (count) => `globs: [${range(count).map((at) => `&a${at} x, *a${at}`)}]`;
  const skills = {
    aliases: aliases(100),
    "aliases-over": aliases(101),
    levels: nested(32),
    "levels-over": nested(33),
    long: `description: ${"d".repeat(2049)}`,
  };
  const files = Object.entries(skills).map(([name, yaml]) => [
    `.agents/skills/${name}/SKILL.md`,
    `---\n${yaml}\n---\nB`,
  ]);
  const skipped = [];
  const place = { cwd: scratch(Object.fromEntries(files)), env: { HOME: scratch() } };
  expect(await discoverSkills({ ...place, onSkip: ({ reason }) => skipped.push(reason) })).toMatchObject([
    { name: "aliases" },
    { name: "levels" },
    { name: "long", description: "d".repeat(2049) },
  ]);
  expect(skipped).toEqual([expect.stringMatching(/alias/i), expect.stringMatching(/depth/i)]);
});
