//! What a run reports as it goes. Events borrow what they describe: a sink encodes them at once, so nothing is
//! copied for a listener, least of all the draft on each delta.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use ts_rs::TS;

use crate::{
    error::Error,
    json,
    message::{Block, Message, ModelRef, ToolCall, ToolResultMessage, Usage, UserContent, now},
    planning::{Planning, Todo},
    preset::Preset,
    question::{UserInputRequest, UserInputResult},
};

/// Where events go, in order.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Queues `event` and wakes the reader. The start or end of a block may wait as a delta does.
    fn emit(&self, event: Event<'_>);

    /// Queues more text for the draft's block `index`. The reader sleeps on until the next `emit` or `flush`.
    fn delta(&self, _index: usize, _text: &str) {}

    /// Has the reader woken within a few milliseconds, and waits while it is too far behind: a slow listener slows the
    /// source.
    async fn flush(&self) {}

    /// Waits until the reader has handled every event so far, so that what its listeners did about them counts.
    async fn caught_up(&self) {}
}

pub type Events = Arc<dyn Sink>;

/// The sink of a run that nobody watches.
pub struct Silent;

impl Sink for Silent {
    fn emit(&self, _: Event<'_>) {}
}

/// The events about messages. JavaScript makes `message_start`, `message_update` and `message_end` of them.
#[derive(Debug, Serialize, TS)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum MessageEvent<'a> {
    /// A reply begins, or begins again after a retry; `message` has no content yet.
    DraftStart { message: &'a Message },
    /// The draft gains `block`, still empty, at `index`.
    BlockStart { index: usize, block: &'a Block },
    /// The draft's block at `index` is whole.
    BlockEnd { index: usize },
    /// More text for the draft's block at `index`. Only a reply's first delta and a sub-agent's take this form.
    Delta { index: usize, text: &'a str },
    /// `message` is in the journal.
    Saved { message: &'a Message },
    /// The result of a call is in the journal. `message` lacks its content, which `tool_execution_end` has just carried.
    ResultSaved { message: &'a Message },
}

/// The events that reach listeners as they are.
#[derive(Debug, Serialize, TS)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum RunEvent<'a> {
    /// A turn is one reply and the results of its tool calls.
    TurnStart,
    /// All that the turn did is saved. It also comes after a turn that failed or was aborted.
    TurnEnd,
    ToolExecutionStart {
        tool_call_id: &'a str,
        tool_name: &'a str,
        #[ts(type = "Record<string, unknown>")]
        args: &'a Map<String, Value>,
    },
    ToolExecutionUpdate {
        tool_call_id: &'a str,
        tool_name: &'a str,
        /// What the tool printed since the last update. For a tool of your own it is `value`, if that is a string.
        output: &'a str,
        /// What a tool of your own passed to `update`, or yielded.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[ts(type = "unknown", optional)]
        value: Option<&'a Value>,
    },
    ToolExecutionEnd {
        tool_call_id: &'a str,
        tool_name: &'a str,
        result: &'a ToolOutput,
        is_error: bool,
    },
    ApprovalRequested {
        request: &'a ApprovalRequest,
    },
    ApprovalResolved {
        result: &'a ApprovalResult,
    },
    UserInputRequested {
        request: &'a UserInputRequest,
    },
    UserInputResolved {
        result: &'a UserInputResult,
    },
    /// The request failed and will be sent again. The draft so far is void.
    Retry {
        attempt: u32,
        delay_ms: u64,
        cause: &'a str,
        #[serde(skip)]
        error: &'a Error,
    },
    /// Something was resized or left out, or the request is sent again in another form.
    RequestAdjusted {
        reason: &'a str,
    },
    /// The model `from` can't serve a request, so `to` is asked.
    ModelFallback {
        from: &'a ModelRef,
        to: &'a ModelRef,
        cause: &'a str,
    },
    /// One attempt at a request was charged, to the budget if there is one. Sub-agents' charges are included.
    Usage {
        purpose: Purpose,
        provider: &'a str,
        model: &'a str,
        usage: Usage,
        /// Whether Loop had to estimate it, because the provider reported no final usage.
        estimated: bool,
    },
    ContextBudget {
        context_budget: ContextBudget,
    },
    Compaction {
        compaction: &'a Compaction,
    },
    PermissionChanged {
        permission_preset: Preset,
    },
    /// A background process has started or ended, or its ports have changed. This also comes between runs.
    ProcessChanged {
        process: &'a ProcessInfo,
    },
    PlanningChanged {
        planning: &'a Planning,
    },
    TodosChanged {
        todos: &'a [Todo],
    },
    /// JavaScript makes a session's event of `event`.
    #[ts(skip)]
    SubagentEvent {
        agent: &'a str,
        tool_call_id: &'a str,
        event: &'a Event<'a>,
    },
    SessionTitle {
        title: &'a str,
    },
    QueueChanged {
        queue: Vec<QueuedInput>,
    },
    /// The MCP servers, before the first request and before any that finds them changed.
    McpStatus {
        servers: &'a [McpServerStatus],
    },
    /// An MCP server's report on a call. A `tool_execution_update` follows, with the same as a line of text.
    McpProgress {
        tool_call_id: &'a str,
        tool_name: &'a str,
        progress: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[ts(optional)]
        total: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[ts(optional)]
        message: Option<&'a str>,
    },
    /// An entry of the trace. JavaScript hands it to observers, and not to listeners.
    #[ts(skip)]
    Trace {
        entry: &'a Value,
    },
    /// A request for a title that the session made by itself has failed. It goes to `state.listenerErrors`.
    #[ts(skip)]
    TitleFailed {
        message: &'a str,
    },
    /// The last event of every accepted prompt.
    AgentSettled {
        outcome: Outcome,
    },
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Event<'a> {
    Message(MessageEvent<'a>),
    Run(RunEvent<'a>),
}

impl<'a> From<MessageEvent<'a>> for Event<'a> {
    fn from(event: MessageEvent<'a>) -> Self {
        Self::Message(event)
    }
}

impl<'a> From<RunEvent<'a>> for Event<'a> {
    fn from(event: RunEvent<'a>) -> Self {
        Self::Run(event)
    }
}

/// What a request was for.
#[derive(Clone, Copy, Debug, Serialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(rename = "RequestPurpose")]
pub enum Purpose {
    Reply,
    Compaction,
    Title,
    /// The assistant moves older messages into its long-term memory.
    Memory,
}

/// A background process at one moment.
#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct ProcessInfo {
    /// `p1`, `p2` and so on.
    pub id: String,
    /// The command that started it.
    pub command: String,
    /// Whether it runs in the sandbox.
    pub confined: bool,
    /// How it stands.
    pub status: ProcessStatus,
    /// Known if it exited, and had left nothing running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The TCP ports that it listens on.
    pub ports: Vec<ProcessPort>,
}

/// How a background process stands: `exited` if it ended by itself, and `stopped` if Loop ended it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum ProcessStatus {
    Running,
    Exited,
    Stopped,
}

/// A port that a background process listens on.
#[derive(Clone, Debug, Serialize, TS)]
#[ts(optional_fields)]
pub struct ProcessPort {
    /// As the session's commands know it.
    pub port: u16,
    /// Where the host reaches it, with `sandbox.publish`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// An MCP server at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
#[ts(optional_fields)]
pub struct McpServerStatus {
    /// Its name in the configuration.
    pub name: String,
    /// How it stands.
    pub status: McpState,
    /// The names that the model knows its tools by.
    pub tools: Vec<String>,
    /// Why it last failed, until it connects again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// How an MCP server stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum McpState {
    Connecting,
    Connected,
    Failed,
    Closed,
}

const MAX_DETAILS_BYTES: usize = 8 << 20;

/// What a tool gives back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ToolOutput {
    /// Text and images for the model.
    pub content: Vec<Block>,
    /// Whether the call failed.
    #[serde(default)]
    pub is_error: bool,
    /// Data for your own code. It is saved and sent in events, and never goes to a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(type = "unknown", optional)]
    pub details: Option<Arc<Value>>,
}

impl ToolOutput {
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Block::text(text)], ..Self::default() }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// Refuses a result of the host's that can't be kept, or that no provider would take.
    pub fn checked(self) -> Result<Self, Error> {
        let problem = match &self.details {
            Some(details) if json::size(details) > MAX_DETAILS_BYTES => "its details are over the limit of 8 MiB",
            _ if self.content.iter().all(Block::is_input) => return Ok(self),
            _ => "it may hold only text, image and file blocks",
        };
        Err(Error::invalid(format!("Invalid tool result: {problem}.")))
    }

    pub fn with_details(self, details: Value) -> Self {
        Self { details: Some(Arc::new(details)), ..self }
    }

    /// The message that gives this as the result of `call`.
    pub fn answering(self, call: &ToolCall) -> ToolResultMessage {
        ToolResultMessage {
            tool_call_id: call.id.clone(),
            tool_name: call.name.clone(),
            content: self.content,
            is_error: self.is_error,
            details: self.details,
            from_earlier_prompt: None,
            timestamp: now(),
        }
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(rename = "RunOutcome")]
pub enum Outcome {
    Success,
    Error,
    Cancelled,
}

/// How full the model's context is, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ContextBudget {
    /// The most tokens of a request and its reply together.
    pub context_window: u64,
    /// The estimated size of the next request.
    pub input_tokens: u64,
    /// The size past which the history is compacted.
    pub input_limit: u64,
}

/// A summary that stands in, for the model, for the messages before `firstKeptMessageIndex`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Compaction {
    /// What the model wrote of those messages.
    pub summary: String,
    /// The index of the first message that is still sent as it is.
    pub first_kept_message_index: usize,
    /// What the model gets beside the summary: the files that it has touched, and the skills that it had loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub carried_over: Option<String>,
}

/// Input that waits for the running task.
#[derive(Clone, Debug, Serialize, TS)]
pub struct QueuedInput {
    /// What `enqueue` gave.
    pub id: String,
    /// The prompt.
    pub content: Arc<UserContent>,
    /// Whether it goes in after the current tool batch, and not after the task.
    pub steering: bool,
}

/// A question for the host: may this one operation go ahead?
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRequest {
    /// Names it in the answer.
    pub request_id: String,
    /// The session that asks.
    pub session_id: String,
    /// The tool that was called.
    pub tool_name: String,
    /// The `id` of the model's call.
    pub tool_call_id: String,
    /// Why it asks, for the person who answers.
    pub reason: String,
    /// What a yes allows.
    pub operation: Operation,
    /// What `allowed-session` grants. Without it, that answer allows this one operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub suggested_rule: Option<String>,
}

/// Exactly what an approval covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase", deny_unknown_fields)]
#[ts(rename = "ApprovalOperation")]
pub enum Operation {
    FileRead {
        target: PathBuf,
    },
    FileWrite {
        target: PathBuf,
        /// SHA-256 of the file now; `null` if there is none.
        before_digest: Option<String>,
        /// SHA-256 of the file afterwards; `null` if it is deleted.
        after_digest: Option<String>,
        diff: String,
    },
    /// A command in the sandbox. Only a rule makes it ask.
    Shell {
        command: String,
        cwd: PathBuf,
    },
    ShellUnrestricted {
        command: String,
        cwd: PathBuf,
    },
    ProcessInput {
        /// The background process that would get it.
        id: String,
        /// The command that started that process.
        command: String,
        input: String,
        /// Whether the process is in the sandbox.
        confined: bool,
    },
    Network {
        host: String,
        port: u16,
        /// The whole URL. `web_fetch` always has one, and a command's encrypted connection has none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[ts(optional)]
        url: Option<String>,
    },
    McpTool {
        server: String,
        tool: String,
        #[ts(type = "Record<string, unknown>")]
        arguments: Map<String, Value>,
    },
    HostTool {
        tool: String,
        #[ts(type = "Record<string, unknown>")]
        arguments: Map<String, Value>,
    },
}

impl Operation {
    pub fn shell(command: String, cwd: PathBuf, is_confined: bool) -> Self {
        if is_confined { Self::Shell { command, cwd } } else { Self::ShellUnrestricted { command, cwd } }
    }

    /// Whether it happens inside the sandbox.
    pub fn is_confined(&self) -> bool {
        matches!(self, Self::Shell { .. } | Self::ProcessInput { confined: true, .. })
    }
}

/// The host's answer. `allowed-session` also grants the request's `suggestedRule` for the rest of the session.
/// `deferred` ends the run with `APPROVAL_PENDING`, and leaves the request in the session to be answered later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
#[ts(rename = "ApprovalDecision")]
pub enum Decision {
    AllowedOnce,
    AllowedSession,
    Rejected,
    Deferred,
}

/// A decision, and with a rejection its reason.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub decision: Decision,
    pub reason: Option<String>,
}

impl From<Decision> for Answer {
    fn from(decision: Decision) -> Self {
        Self { decision, reason: None }
    }
}

impl From<Decision> for ApprovalOutcome {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::AllowedOnce => Self::AllowedOnce,
            Decision::AllowedSession => Self::AllowedSession,
            Decision::Rejected => Self::Rejected,
            Decision::Deferred => Self::Deferred,
        }
    }
}

/// How a request for approval ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum ApprovalOutcome {
    AllowedOnce,
    AllowedSession,
    Rejected,
    Deferred,
    Cancelled,
    TimedOut,
    Unavailable,
}

/// The end of a request for approval.
#[derive(Clone, Debug, Serialize, TS)]
pub struct ApprovalResult {
    /// What was asked.
    pub request: ApprovalRequest,
    /// The answer, or why there was none.
    pub outcome: ApprovalOutcome,
    /// Why it was rejected, if the host said.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub reason: Option<String>,
}
