export type {
  ChannelRules,
  ChannelsConfig,
  ChatApprovalRequest,
  CronJobInput,
  CronSchedule,
  ExecConfig,
  InboundMessage,
  MemoryScope,
  MessageBusOptions,
  OutboundMessage,
  WebOptions,
} from "../generated/wire";
export { type ConsumeOptions, MessageBus } from "./bus";
export { type CronJob, CronService, type CronServiceOptions } from "./cron";
export { AgentLoop, type AgentLoopOptions, type ChatApprovalHandler, type DirectOptions } from "./loop";
export type { ErrorListener } from "./report";
