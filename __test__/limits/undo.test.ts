// The limits of docs/reference/limits.md under "Undo". Those on bytes to copy and on one file are in
// undo/undo-safety.test.ts.

import { expect, test, vi } from "vitest";
import { cappedCase, containing, MIB, PATIENT, testEdges } from "../support/capped";
import { crowdInFolders } from "../support/crowd";
import { scratch } from "../support/scratch";
import { sh, undoable } from "../support/undo";

vi.setConfig(PATIENT);

/** What a write and then a rewind say. */
async function writeAndRewind({ testSession, messageText, cwd, checkpoints }) {
  const replies = [{ toolCalls: [{ name: "write", arguments: { path: "a", content: "" } }] }, "Done."];
  const session = await testSession({ replies, cwd, checkpoints, permissionPreset: "workspace-write" });
  await session.prompt("Go");
  return [
    messageText(session.state.messages[2]),
    await session.rewind().then(
      () => "Rewound",
      ({ message }) => message,
    ),
  ];
}
const crowded = (checkpoints) => (size) => ({ cwd: crowdInFolders(scratch(), size), checkpoints });

test("past 60,000 entries, auto lets tools run unrecorded", async () => {
  expect(await cappedCase(writeAndRewind, crowded("auto")(60_001))).toEqual([
    containing("Created"),
    containing("over 60000 files"),
  ]);
});

testEdges(
  [
    [
      "the entries of the first copy",
      [60_000, 60_001],
      writeAndRewind,
      [containing("Created"), "Rewound"],
      [containing("Created"), containing("over 60000 files")],
      crowded("auto"),
    ],
    // The write adds an entry.
    [
      "the entries of a workspace",
      [499_999, 500_001],
      writeAndRewind,
      [containing("Created"), "Rewound"],
      [containing("over 500000 files"), expect.any(String)],
      crowded(true),
    ],
  ],
  { isSlow: true, seconds: 60 },
);

test("a diff names a file as binary past 4 MiB, or past 64 MiB of others", async () => {
  const { session, ask } = await undoable();
  const fill = `head -c ${4 * MIB} /dev/zero | tr '\\0' x > a; for n in $(seq 10 25); do cp a b$n; done; echo >> a`;
  await ask(sh(`${fill}; echo small > c`));
  const named = (await session.diff()).filter(({ patch }) => patch.slice(0, 200).includes("Binary files"));
  expect(named.map(({ path }) => path)).toEqual(["a", "c"]);
}, 120_000);
