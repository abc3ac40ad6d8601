//! What a conversation is made of. The journal, the events and JavaScript all see these shapes.

use std::{borrow::Cow, ops::AddAssign, sync::Arc, time::SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use ts_rs::TS;

use crate::{json, saved_text::SavedText};

/// What the role, ids and markers around a message or a call weigh.
const FRAME_WEIGHT: u64 = 48;
/// Providers scale an image down, so that its cost has little to do with its size.
const IMAGE_WEIGHT: u64 = 6_000;
const PAGE_WEIGHT: u64 = 1_000;

/// Milliseconds since the Unix epoch.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// One entry of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(tag = "role", rename_all = "camelCase")]
pub enum Message {
    User(UserMessage),
    Assistant(AssistantMessage),
    ToolResult(ToolResultMessage),
}

/// What the user said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[ts(rename = "UserMessageFields", optional_fields)]
pub struct UserMessage {
    /// The prompt.
    pub content: UserContent,
    /// In milliseconds since 1970.
    pub timestamp: u64,
    /// The `id` that the host gave this prompt.
    #[serde(rename = "promptId", skip_serializing_if = "Option::is_none")]
    pub prompt_id: Option<String>,
    /// `true` if it was added to a running task by `steerQueued`, and so belongs to the prompt before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steering: Option<bool>,
}

/// A string, or text, image and file blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(untagged, expecting = "expected a string, or an array of text and image blocks")]
pub enum UserContent {
    Text(String),
    Blocks(#[ts(type = "Extract<ContentBlock, { type: \"text\" | \"image\" | \"file\" }>[]")] Vec<Block>),
}

/// One reply of the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(rename = "AssistantMessageFields", optional_fields)]
pub struct AssistantMessage {
    /// Its text, thinking and tool calls, in order.
    pub content: Vec<Block>,
    /// The protocol that it came by.
    #[serde(default)]
    pub api: String,
    /// The id of the provider.
    #[serde(default)]
    pub provider: String,
    /// The id of the model.
    #[serde(default)]
    pub model: String,
    /// What the request used.
    #[serde(default)]
    pub usage: Usage,
    /// Why it ended.
    pub stop_reason: StopReason,
    /// What went wrong, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    /// A digest of the request that it answered, if its thinking is valid only after that very request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix_digest: Option<String>,
    /// In milliseconds since 1970.
    pub timestamp: u64,
}

/// The answer to one tool call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(rename = "ToolResultMessageFields", optional_fields)]
pub struct ToolResultMessage {
    /// The `id` of the model's call.
    pub tool_call_id: String,
    /// The tool that was called.
    pub tool_name: String,
    /// Text and images for the model.
    pub content: Vec<Block>,
    /// Whether the call failed.
    pub is_error: bool,
    /// The tool's data for your own code. It never goes to a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(type = "unknown", optional)]
    pub details: Option<Arc<Value>>,
    /// `true` if it closes a call that an earlier prompt left open. It arrives at the start of the next prompt's run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_earlier_prompt: Option<bool>,
    /// In milliseconds since 1970.
    pub timestamp: u64,
}

/// A piece of a message. Signatures are opaque data that a provider needs back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[ts(rename = "ContentBlock", optional_fields)]
pub enum Block {
    Text {
        #[serde(serialize_with = "crate::json::long_text")]
        #[ts(type = "string")]
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        text_signature: Option<String>,
    },
    /// Text of a tool result in a history. It is written as `Text` is.
    #[serde(rename = "text", skip_deserializing)]
    #[ts(skip)]
    SavedText {
        text: SavedText,
    },
    Image {
        /// Base64.
        data: String,
        mime_type: String,
    },
    /// A document, such as a PDF.
    File {
        /// Base64.
        data: String,
        mime_type: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        /// What a model gets that can't take the file itself. Loop fills it in.
        #[serde(skip_serializing_if = "Option::is_none")]
        text: Option<String>,
        /// The number of pages of a PDF. Loop fills it in.
        #[serde(skip_serializing_if = "Option::is_none")]
        pages: Option<u32>,
    },
    Thinking {
        thinking: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        thinking_signature: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        redacted: Option<bool>,
    },
    ToolCall(ToolCall),
}

/// The model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct ToolCall {
    /// Unique within its message.
    pub id: String,
    /// The tool.
    pub name: String,
    /// As the model sent them.
    #[ts(type = "Record<string, unknown>")]
    pub arguments: Map<String, Value>,
    /// Why the arguments that the model sent can't be used. Such a call never runs; it gets this as its result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments_error: Option<String>,
    /// Opaque data that the provider needs back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thought_signature: Option<String>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    #[default]
    Stop,
    Length,
    ToolUse,
    Error,
    Aborted,
}

/// Tokens used. `input` leaves out those read from or written to the provider's cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    /// Input that the cache had no part in.
    pub input: u64,
    /// Output, reasoning included.
    pub output: u64,
    /// Input read from the provider's cache.
    pub cache_read: u64,
    /// Input written to the provider's cache.
    pub cache_write: u64,
    /// The sum of the four.
    pub total_tokens: u64,
    /// `null` where the model's price is unknown.
    pub cost: Option<Cost>,
}

/// Dollars spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase", default)]
pub struct Cost {
    /// For input that the cache has no part in.
    pub input: f64,
    /// For output, reasoning included.
    pub output: f64,
    /// For input read from the provider's cache.
    pub cache_read: f64,
    /// For input written to the provider's cache.
    pub cache_write: f64,
    /// The sum of the others.
    pub total: f64,
}

/// A tool, as the model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments.
    #[ts(type = "Record<string, unknown>")]
    pub parameters: Value,
}

/// Names a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct ModelRef {
    /// The id of its provider.
    pub provider: String,
    /// Its id at that provider.
    pub id: String,
}

/// How hard a model reasons. `default` leaves it to the provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(rename = "ModelEffort")]
pub enum Effort {
    #[default]
    Default,
    Off,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Message {
    pub fn user(content: impl Into<UserContent>) -> Self {
        Self::User(UserMessage::new(content))
    }

    pub fn as_assistant(&self) -> Option<&AssistantMessage> {
        match self {
            Self::Assistant(message) => Some(message),
            _ => None,
        }
    }

    pub fn is_user(&self) -> bool {
        matches!(self, Self::User(_))
    }

    pub fn timestamp(&self) -> u64 {
        match self {
            Self::User(message) => message.timestamp,
            Self::Assistant(message) => message.timestamp,
            Self::ToolResult(message) => message.timestamp,
        }
    }

    /// Roughly what it adds to a request, in bytes of text.
    pub fn weight(&self) -> u64 {
        let blocks = match self {
            Self::User(UserMessage { content: UserContent::Text(text), .. }) => {
                return FRAME_WEIGHT + text.len() as u64;
            }
            Self::User(UserMessage { content: UserContent::Blocks(blocks), .. }) => blocks,
            Self::Assistant(message) => &message.content,
            Self::ToolResult(message) => &message.content,
        };
        FRAME_WEIGHT + blocks.iter().map(Block::weight).sum::<u64>()
    }

    /// The text blocks, joined.
    pub fn text(&self) -> String {
        match self {
            Self::User(message) => message.content.text(),
            Self::Assistant(message) => text_of(&message.content),
            Self::ToolResult(message) => text_of(&message.content),
        }
    }
}

impl UserMessage {
    pub fn new(content: impl Into<UserContent>) -> Self {
        Self { content: content.into(), timestamp: now(), prompt_id: None, steering: None }
    }
}

impl UserContent {
    /// The bytes of its text and data.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Blocks(blocks) => blocks.iter().map(Block::size).sum(),
        }
    }

    /// A string is one text block.
    pub fn blocks(&self) -> Cow<'_, [Block]> {
        match self {
            Self::Text(text) => vec![Block::text(text)].into(),
            Self::Blocks(blocks) => blocks.into(),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Blocks(blocks) => text_of(blocks),
        }
    }
}

impl From<String> for UserContent {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for UserContent {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl AssistantMessage {
    /// Whether the reply broke off. Such a reply is kept for the record, and never goes back to a model.
    pub fn failed(&self) -> bool {
        matches!(self.stop_reason, StopReason::Error | StopReason::Aborted)
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.content.iter().filter_map(|block| match block {
            Block::ToolCall(call) => Some(call),
            _ => None,
        })
    }
}

impl Block {
    fn weight(&self) -> u64 {
        match self {
            Self::Text { text, .. } | Self::Thinking { thinking: text, .. } => text.len() as u64,
            Self::SavedText { text } => text.size as u64,
            Self::Image { .. } => IMAGE_WEIGHT,
            // Providers show the model each page as an image, beside its text.
            Self::File { text, pages, .. } => {
                text.as_ref().map_or(0, String::len) as u64 + u64::from(pages.unwrap_or(0)) * PAGE_WEIGHT
            }
            Self::ToolCall(call) => FRAME_WEIGHT + (call.name.len() + json::size(&call.arguments)) as u64,
        }
    }

    /// The bytes of its text or data.
    pub fn size(&self) -> usize {
        match self {
            Self::Image { data, .. } | Self::File { data, .. } => data.len(),
            _ => self.weight() as usize,
        }
    }

    /// Whether a prompt or a tool result may hold it.
    pub fn is_input(&self) -> bool {
        matches!(self, Self::Text { .. } | Self::SavedText { .. }) || self.is_media()
    }

    pub fn is_media(&self) -> bool {
        matches!(self, Self::Image { .. } | Self::File { .. })
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), text_signature: None }
    }

    /// Whether it is text that a model on OpenAI's Responses marked as a remark on its work.
    fn is_commentary(&self) -> bool {
        let Self::Text { text_signature: Some(signature), .. } = self else { return false };
        serde_json::from_str::<Value>(signature).is_ok_and(|item| item["phase"] == "commentary")
    }

    /// Its text, if that is in memory. For a tool result of a history, use [`text_of`].
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text { text, .. } => Some(text),
            _ => None,
        }
    }
}

/// The text blocks among `blocks`, joined. Commentary is no part of an answer, so it counts only beside tool calls.
pub fn text_of(blocks: &[Block]) -> String {
    let has_call = blocks.iter().any(|block| matches!(block, Block::ToolCall(_)));
    let texts = blocks.iter().filter(|block| has_call || !block.is_commentary()).filter_map(|block| match block {
        Block::SavedText { text } => Some(Cow::Owned(text.text())),
        _ => block.as_text().map(Cow::Borrowed),
    });
    texts.collect()
}

/// A sum's cost is known only if that of every part that used tokens is.
impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.cost = match (self.cost, other.cost) {
            (Some(a), Some(b)) => Some(Cost {
                input: a.input + b.input,
                output: a.output + b.output,
                cache_read: a.cache_read + b.cache_read,
                cache_write: a.cache_write + b.cache_write,
                total: a.total + b.total,
            }),
            (None, cost) if self.total_tokens == 0 => cost,
            (cost, None) if other.total_tokens == 0 => cost,
            _ => None,
        };
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.total_tokens = self.total_tokens.saturating_add(other.total_tokens);
    }
}
