//! A reply while it streams in. Every client builds its reply here, so all of them report it alike.

use std::collections::HashSet;

use serde_json::Value;

use super::Model;
use crate::{
    error::Error,
    event::{MessageEvent, Sink},
    message::{AssistantMessage, Block, Message, StopReason, ToolCall, Usage, now},
};

pub struct Draft<'a> {
    pub usage: Usage,
    pub stop_reason: StopReason,
    model: &'a Model,
    events: &'a dyn Sink,
    parts: Vec<Part>,
}

struct Part {
    block: Block,
    /// A tool call's arguments, as far as they have come.
    json: String,
    open: bool,
}

impl<'a> Draft<'a> {
    pub fn new(model: &'a Model, events: &'a dyn Sink) -> Self {
        events.emit(MessageEvent::DraftStart { message: &Message::Assistant(blank(model)) }.into());
        Self { usage: Usage::default(), stop_reason: StopReason::Stop, model, events, parts: Vec::new() }
    }

    /// Adds `block`, which is still empty, and gives its index. Text or thinking before it is then whole.
    pub fn start(&mut self, block: Block) -> usize {
        let index = self.parts.len();
        if self.parts.last().is_some_and(|last| !matches!(last.block, Block::ToolCall(_))) {
            self.end(index - 1);
        }
        self.events.emit(MessageEvent::BlockStart { index, block: &block }.into());
        self.parts.push(Part { block, json: String::new(), open: true });
        index
    }

    /// Appends to the text, the thinking or the arguments of block `index`.
    pub fn push(&mut self, index: usize, delta: &str) {
        let Some(part) = self.parts.get_mut(index).filter(|_| !delta.is_empty()) else { return };
        match &mut part.block {
            Block::Text { text, .. } | Block::Thinking { thinking: text, .. } => text.push_str(delta),
            _ => part.json.push_str(delta),
        }
        self.events.delta(index, delta);
    }

    pub fn end(&mut self, index: usize) {
        if self.parts.get_mut(index).is_some_and(|part| std::mem::take(&mut part.open)) {
            self.events.emit(MessageEvent::BlockEnd { index }.into());
        }
    }

    /// Appends to the text that is streaming, or starts some.
    pub fn text(&mut self, delta: &str) {
        self.extend(Block::text(""), delta);
    }

    pub fn thinking(&mut self, delta: &str) {
        self.extend(Block::Thinking { thinking: String::new(), thinking_signature: None, redacted: None }, delta);
    }

    pub fn start_call(&mut self, id: String, name: String) -> usize {
        self.start(Block::ToolCall(ToolCall { id, name, ..ToolCall::default() }))
    }

    /// Hands the listeners what has come so far, and waits if they are behind.
    pub async fn flush(&self) {
        self.events.flush().await;
    }

    fn extend(&mut self, empty: Block, delta: &str) {
        if delta.is_empty() {
            return;
        }
        let same_kind = |last: &Part| std::mem::discriminant(&last.block) == std::mem::discriminant(&empty);
        let index = match self.parts.last() {
            Some(last) if last.open && same_kind(last) => self.parts.len() - 1,
            _ => self.start(empty),
        };
        self.push(index, delta);
    }

    /// The finished reply. One that broke off with `error` keeps its text, but no call.
    pub fn finish(mut self, error: Option<&Error>) -> AssistantMessage {
        let mut message = AssistantMessage { usage: self.usage, stop_reason: self.stop_reason, ..blank(self.model) };
        let usage = &mut message.usage;
        usage.total_tokens =
            [usage.input, usage.output, usage.cache_read, usage.cache_write].into_iter().fold(0, u64::saturating_add);
        (0..self.parts.len()).for_each(|index| self.end(index));
        let mut ids = HashSet::new();
        for Part { mut block, json, .. } in self.parts {
            if let Block::ToolCall(call) = &mut block {
                if error.is_some() {
                    continue;
                }
                if call.id.is_empty() || !ids.insert(call.id.clone()) {
                    call.id = format!("call_{:016x}", fastrand::u64(..));
                }
                match serde_json::from_str(if json.trim().is_empty() { "{}" } else { &json }) {
                    Ok(Value::Object(arguments)) => call.arguments = arguments,
                    _ => call.arguments_error = Some("The arguments are not a JSON object. Call it again.".into()),
                }
                message.stop_reason = StopReason::ToolUse;
            }
            message.content.push(block);
        }
        if let Some(error) = error {
            let aborted = error.code == crate::error::Code::Aborted;
            message.stop_reason = if aborted { StopReason::Aborted } else { StopReason::Error };
            message.error_message = Some(error.message.clone());
        }
        message
    }
}

fn blank(model: &Model) -> AssistantMessage {
    AssistantMessage {
        api: model.api.name().into(),
        provider: model.provider.clone(),
        model: model.id.clone(),
        timestamp: now(),
        ..AssistantMessage::default()
    }
}
