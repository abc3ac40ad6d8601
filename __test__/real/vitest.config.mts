import { defineConfig } from "vitest/config";
import suite from "../../vitest.config.mts";

export default defineConfig({
  test: {
    ...suite.test,
    include: ["__test__/real/*.test.ts"],
    globalSetup: ["__test__/real/llama.ts"],
    testTimeout: 300_000,
  },
});
