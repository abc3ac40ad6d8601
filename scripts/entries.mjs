// The package's entry points besides the main one: `loop-sdk/<name>` is lib/<name>/index.ts. They import the main
// one by its name, so that there is one copy of it.

export const SUBPATHS = ["testing", "stores"];
