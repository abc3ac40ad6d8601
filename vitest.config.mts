import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

/** The suites that need more than Node. `--mode <name>` runs the one in `__test__/<name>`. */
const SUITES = {
  services: {},
  browser: { testTimeout: 120_000 },
  install: { testTimeout: 300_000, fileParallelism: false, globalSetup: ["__test__/install/pack.ts"] },
  real: { testTimeout: 300_000, globalSetup: ["__test__/real/llama.ts"] },
};

export default defineConfig(({ mode }) => ({
  test: {
    include: mode in SUITES ? [`__test__/${mode}/*.test.ts`] : ["__test__/*/*.test.ts", "examples/**/*.test.ts"],
    exclude: [
      "**/node_modules/**",
      ...(mode in SUITES ? [] : Object.keys(SUITES).map((name) => `__test__/${name}/**`)),
    ],
    setupFiles: ["__test__/support/isolate.ts"],
    testTimeout: 30_000,
    // Hooks remove the tests' folders, and one that holds installed packages can take long on a busy disk.
    hookTimeout: 120_000,
    // Tests mostly wait, for processes and timers, so even a small machine runs several files at once.
    maxWorkers: Math.max(3, availableParallelism() - 1),
    // Tests load the built package as Node does.
    server: { deps: { external: [/\/dist\//] } },
    ...SUITES[mode],
  },
}));
