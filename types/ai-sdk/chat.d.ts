import { type AgentSession, type PromptContent } from "loop-sdk";
import { type RunOptions } from "./runs";
/** The options of `chatResponse`. */
export interface ChatOptions extends RunOptions {
  /** An edit or a regeneration also takes back the changes to files. It needs `checkpoints`. Default: `false`. */
  rewindFiles?: boolean | undefined;
  /** Changes a new or edited message before it is saved. A regeneration sends the saved one as it is. */
  prepare?: ((content: PromptContent) => PromptContent | Promise<PromptContent>) | undefined;
  /** Starts the run for a prompt, and must give it this `id` and leave `content` as it is. Default: `session.prompt(content, { id })`. */
  prompt?:
    | ((
        content: PromptContent,
        options: {
          id: string;
        },
      ) => Promise<unknown>)
    | undefined;
  /** Continues the run after an answer or a stop. Give it the same `output` as `prompt`. Default: `session.resume()`. */
  resume?: (() => Promise<unknown>) | undefined;
}
/**
 * Answers what `useChat` posts: a new message, an edit, a regeneration, an approval or the answers to questions. The
 * history is the session's, whatever `body` says. A closed connection doesn't stop the run; `session.abort()` does.
 */
export declare function chatResponse(session: AgentSession, body: unknown, options?: ChatOptions): Promise<Response>;
/** The answer that is under way, from its start, for `useChat({ resume: true })`. With none, the status is 204. */
export declare function resumeResponse(session: AgentSession): Response;
