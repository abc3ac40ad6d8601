//! Anthropic's Messages, directly or on Vertex AI. Of the four cache markers allowed, one ends the system prompt and
//! two end user turns.

mod decode;

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value, json};
use url::Url;

use super::sse::{self, SseReader};
use super::turn::{AssistantTurn, Part, ReplyPart, UserTurn};
use super::{JsonWriter, Limits, Protocol, ReplyReader, Request, Target, TurnEnding, found, gemini, thinking_tokens};
use crate::message::{Effort, ToolSpec};

/// Anthropic refuses a smaller budget.
const MIN_THINKING_TOKENS: u64 = 1024;
const MAX_TITLE_BYTES: usize = 200;
const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

pub struct Messages;

impl Protocol for Messages {
    fn url(&self, base: &Url, target: &Target) -> Url {
        if is_on_vertex(target) {
            return gemini::model_url(base, "anthropic", &target.model.id, "streamRawPredict");
        }
        let (mut url, path) = (base.clone(), base.path().trim_end_matches('/').trim_end_matches("/v1/messages"));
        url.set_path(&format!("{}/v1/messages", path.trim_end_matches("/v1")));
        url
    }

    fn reader(&self, _: &Request, _: &Target) -> Box<dyn ReplyReader> {
        SseReader::boxed(decode::MessagesDecoder::default())
    }

    fn headers(&self, _: &Target) -> Vec<(&'static str, &'static str)> {
        sse::HEADERS.into_iter().chain([("anthropic-version", "2023-06-01")]).collect()
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-api-key", "")
    }

    fn limits(&self, _: &Target) -> Limits {
        Limits::CLAUDE
    }

    fn takes_in_result(&self, _: &Part<'_>, is_error: bool, _: &Target) -> bool {
        !is_error
    }

    fn binds_thinking(&self) -> bool {
        true
    }

    fn needs_user_turns(&self) -> bool {
        true
    }

    fn defers_tools(&self, target: &Target) -> Option<bool> {
        Some(target.model.id.split_once("claude").is_some_and(|(_, rest)| found::version(rest) >= (4, 5)))
    }

    fn body(&self, request: &Request, turns: Vec<Bytes>, target: &Target) -> Vec<Bytes> {
        self.body_with(request, &[], turns, target)
    }

    fn body_with(&self, request: &Request, found: &[Arc<ToolSpec>], turns: Vec<Bytes>, target: &Target) -> Vec<Bytes> {
        let mut out = JsonWriter::default();
        match is_on_vertex(target) {
            true => out.raw(r#"{"anthropic_version":"vertex-2023-10-16""#),
            false => out.raw(r#"{"model":"#).json(&target.model.id),
        };
        out.raw(r#","stream":true"#).field("max_tokens", Some(request.output_cap(&target.model)));
        let (mut fields, temperature) = thinking_fields(request, target);
        if let Some(schema) = &request.output {
            fields.entry("output_config").or_insert(json!({}))["format"] =
                json!({ "type": "json_schema", "schema": schema });
        }
        fields
            .iter()
            .fold(&mut out, |out, (name, value)| out.field(name, Some(value)))
            .field("temperature", temperature);
        if !request.tools.is_empty() {
            let tools =
                request.tools.iter().map(|tool| (tool, None)).chain(found.iter().map(|tool| (tool, Some(true))));
            out.raw(r#","tools":"#).array(tools, |out, (tool, is_deferred)| {
                out.raw("{").tool_fields(tool, "input_schema").field("defer_loading", is_deferred).raw("}");
            });
        }
        if !request.system_prompt.trim().is_empty() {
            out.raw(r#","system":[{"type":"text","text":"#).string(&request.system_prompt);
            out.raw(if target.dialect.cache_markers != Some(false) { CACHE_MARKER } else { "" }).raw("}]");
        }
        out.end_with_array("messages", turns)
    }

    fn user_turn(&self, out: &mut JsonWriter, turn: &UserTurn<'_>, target: &Target) -> TurnEnding {
        out.raw(r#",{"role":"user","content":["#);
        for result in &turn.results {
            out.comma().raw(r#"{"type":"tool_result","tool_use_id":"#).json(result.id);
            out.field("is_error", result.is_error.then_some(true)).raw(r#","content":"#);
            match result.parts.as_slice() {
                // Anthropic refuses a result that has anything beside its references.
                _ if !result.found.is_empty() => out
                    .array(&result.found, |out, tool| {
                        out.raw(r#"{"type":"tool_reference","tool_name":"#).json(&tool.name).raw("}");
                    })
                    .raw("}"),
                [Part::Text(text)] => out.text(text).raw("}"),
                parts => out.array(parts, part).raw("}"),
            };
        }
        turn.prompts.iter().flatten().for_each(|prompt| part(out.comma(), prompt));
        cache_ending(out.raw("]}"), target.dialect.cache_markers != Some(false))
    }

    fn assistant_turn(&self, out: &mut JsonWriter, turn: &AssistantTurn<'_>, _: &Target) {
        let pieces = turn
            .without_trailing_thinking()
            .iter()
            .filter(|piece| !matches!(piece, ReplyPart::Thinking { signature: None, .. }));
        out.raw(r#",{"role":"assistant","content":"#).array(pieces, |out, piece| {
            match piece {
                ReplyPart::Text { text, .. } => out.raw(r#"{"type":"text","text":"#).string(text),
                ReplyPart::Thinking { signature, redacted: true, .. } => {
                    out.raw(r#"{"type":"redacted_thinking","data":"#).json(signature)
                }
                ReplyPart::Thinking { text, signature, .. } => {
                    out.raw(r#"{"type":"thinking","thinking":"#).string(text).field("signature", *signature)
                }
                ReplyPart::Call(call) => {
                    out.raw(r#"{"type":"tool_use","id":"#).json(&call.id);
                    out.field("name", Some(&call.name)).field("input", Some(&call.arguments))
                }
            }
            .raw("}");
        });
        out.raw("}");
    }
}

fn is_on_vertex(target: &Target) -> bool {
    target.dialect.vertex == Some(true)
}

/// The fields that set Claude's effort, and the temperature, which is allowed only without thinking.
pub fn thinking_fields(request: &Request, target: &Target) -> (Map<String, Value>, Option<f64>) {
    let effort = target.model.nearest_effort(request.effort);
    let (thinking, config) = match effort {
        Effort::Default => (None, None),
        Effort::Off => (Some(json!({ "type": "disabled" })), None),
        _ if target.dialect.adaptive_thinking == Some(true) => {
            let thinking = json!({ "type": "adaptive", "display": "summarized" });
            (Some(thinking), Some(json!({ "effort": effort.max(Effort::Low) })))
        }
        _ => (thinking_budget(effort, request.output_cap(&target.model)), None),
    };
    let fields = [("thinking", thinking), ("output_config", config)].into_iter();
    let fields = fields.filter_map(|(name, value)| Some((name.into(), value?))).collect();
    (fields, target.temperature(request).filter(|_| effort <= Effort::Off))
}

/// With `markers` on, reopens the last content block of the message that `out` ends with, so that it can take one.
pub fn cache_ending(out: &mut JsonWriter, markers: bool) -> TurnEnding {
    let ending = TurnEnding { plain: "}]}", cached: r#","cache_control":{"type":"ephemeral"}}]}"# };
    let ending = if markers { ending } else { TurnEnding::default() };
    out.0.truncate(out.0.len() - ending.plain.len());
    ending
}

/// The budget is part of `max_tokens`, of which a quarter is kept for the answer.
fn thinking_budget(effort: Effort, max_tokens: u64) -> Option<Value> {
    let budget = thinking_tokens(effort).min(max_tokens - max_tokens / 4);
    (budget >= MIN_THINKING_TOKENS).then(|| json!({ "type": "enabled", "budget_tokens": budget }))
}

fn part(out: &mut JsonWriter, part: &Part<'_>) {
    match part {
        Part::Text(text) => out.raw(r#"{"type":"text","text":"#).text(text).raw("}"),
        Part::Image { media_type, data } => {
            out.raw(r#"{"type":"image","source":{"type":"base64","media_type":"#).json(media_type);
            out.raw(r#","data":"#).string(data).raw("}}")
        }
        Part::Pdf { name, data, .. } => {
            let title = name.map(|name| &name[..name.floor_char_boundary(MAX_TITLE_BYTES)]);
            out.raw(r#"{"type":"document""#).field("title", title.filter(|title| !title.is_empty()));
            out.raw(r#","source":{"type":"base64","media_type":"application/pdf","data":"#).string(data).raw("}}")
        }
    };
}
