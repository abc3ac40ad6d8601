// `npm run trial:exit`: the tests of exit, SIGTERM and worker termination, 200 times each, against the last build.

import { sh } from "./shell.mjs";

sh("vitest", ["run", "--reporter=verbose", "__test__/exit.test.ts"], {
  env: { LOOP_EXIT_ROUNDS: "200" },
  stdio: "inherit",
});
