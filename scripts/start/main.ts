// Hands over to the command, unless no model is configured: then it says how to configure one, and demonstrates.

import { join } from "node:path";
import { LoopError } from "loop-sdk";
import { parse } from "../../lib/cli/args";
import { Sessions } from "../../lib/cli/sessions";
import { demonstrate } from "./demo";

/** Why there is no model. Any other fault is for the command to report. */
async function missingModel(): Promise<string | undefined> {
  try {
    const { flags } = parse(process.argv.slice(2));
    if (flags.help || flags.version) return undefined;
    const sessions = await Sessions.configure({ ...flags, "no-session": true }, () => {});
    if (!flags.continue && !flags.session) (await sessions.open()).session.dispose();
  } catch (error) {
    if (error instanceof LoopError && error.code === "MISSING_CREDENTIALS") return error.message;
  }
  return undefined;
}

void missingModel().then(async (reason) => {
  if (reason === undefined) return require(join(__dirname, "../dist/cli.js"));
  console.log(`No model is configured, so your prompt was not run. ${reason}

To configure one, export these or put them in .env (see .env.example):
  OpenAI            OPENAI_API_KEY=...
  Another provider  LOOP_AI_PROVIDER=anthropic LOOP_AI_API_KEY=...
  A local server    LOOP_AI_BASE_URL=http://127.0.0.1:8080/v1 LOOP_MODEL=...
`);
  await demonstrate();
});
