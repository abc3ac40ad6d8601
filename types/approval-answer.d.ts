import type { ApprovalHandler, ApprovalReply } from "loop-sdk";
/** What a handler's result says. Anything else is the leftover value of an arrow function. */
export declare function answerIn(result: Awaited<ReturnType<ApprovalHandler>>): ApprovalReply | undefined;
/**
 * Marks a request that came while the host's own tool or hook was at work on its call. That is a request of
 * `requestApproval`, which can't be deferred. The symbol is a global one, because each bundle has a copy of this module.
 */
export declare const FROM_HOST: unique symbol;
