// Checks of arguments for the subpath bundles, which reach the main one only by its name.

import { LoopError } from "loop-sdk";

/** `problem` completes "Invalid ...". */
export function check(holds: boolean, problem: string): void {
  if (!holds) throw new LoopError("INVALID_ARGUMENT", `Invalid ${problem}.`);
}

export function checkOptions(options: unknown, known: string[]): void {
  check(typeof options === "object" && options !== null, "options: it must be an object");
  for (const name of Object.keys(options as object)) check(known.includes(name), `option: unknown field \`${name}\``);
}
