import { defineConfig } from "vitest/config";

export default defineConfig(({ mode }) => ({
  test: {
    include: mode === "services" ? ["__test__/services/*.test.ts"] : ["__test__/*.test.ts", "examples/**/*.test.ts"],
    setupFiles: ["__test__/support/isolate.ts"],
    testTimeout: 30_000,
    // Tests load the built package as Node does.
    server: { deps: { external: [/\/dist\//] } },
  },
}));
