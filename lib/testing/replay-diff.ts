const CONTEXT_LINES = 3;
const MOST_LINES = 20;
const MOST_COLUMNS = 200;

function sharedStart(a: ArrayLike<string>, b: ArrayLike<string>): number {
  let count = 0;
  while (count < a.length && a[count] === b[count]) count++;
  return count;
}

/** `line` from about `column` on, with control characters made visible, so that it is safe to print. */
function show(line: string, column: number): string {
  const start = Math.max(0, column - MOST_COLUMNS / 2);
  const part = line.slice(start, start + MOST_COLUMNS);
  const escaped = part.replace(/[^\P{Cc}\t]/gu, (char) => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`);
  return `${start > 0 ? "…" : ""}${escaped}${line.length > start + MOST_COLUMNS ? "…" : ""}`;
}

/** The lines from the first that differs to the last, with a few around them. */
export function difference(recorded: string, now: string): string {
  const [old, fresh] = [recorded.split("\n"), now.split("\n")];
  const start = sharedStart(old, fresh);
  const end = sharedStart(old.slice(start).reverse(), fresh.slice(start).reverse());
  const column = sharedStart(old[start] ?? "", fresh[start] ?? "");
  const marked = (mark: string, lines: string[]): string[] => [
    ...lines.slice(0, MOST_LINES).map((line, at) => `${mark} ${show(line, mark !== " " && at === 0 ? column : 0)}`),
    ...(lines.length > MOST_LINES ? [`${mark} … and ${lines.length - MOST_LINES} more lines`] : []),
  ];
  return [
    "--- recorded",
    "+++ now",
    `@@ line ${start + 1} @@`,
    ...marked(" ", old.slice(Math.max(0, start - CONTEXT_LINES), start)),
    ...marked("-", old.slice(start, old.length - end)),
    ...marked("+", fresh.slice(start, fresh.length - end)),
    ...marked(" ", old.slice(old.length - end).slice(0, CONTEXT_LINES)),
  ].join("\n");
}
