//! OpenAI's Responses, with nothing stored on the server.

mod decode;

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use url::Url;

use super::sse::SseReader;
use super::turn::{AssistantTurn, Part, ReplyPart, UserTurn, data_url, file_name, read_signature, text_of};
use super::{JsonWriter, Protocol, ReplyReader, Target, TurnEnding, append_path, effort_name, found};
use crate::{
    message::{Effort, ToolSpec},
    provider::Request,
};

/// OpenAI refuses a lower cap.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub struct Responses;

impl Protocol for Responses {
    fn url(&self, base: &Url, _: &Target) -> Url {
        append_path(base, "/responses")
    }

    fn reader(&self, request: &Request, target: &Target) -> Box<dyn ReplyReader> {
        SseReader::boxed(decode::ResponsesDecoder::new(request.output_cap(&target.model)))
    }

    fn takes_in_result(&self, _: &Part<'_>, _: bool, _: &Target) -> bool {
        true
    }

    fn takes_optional_output(&self) -> bool {
        false
    }

    fn defers_tools(&self, target: &Target) -> Option<bool> {
        Some(
            target
                .model
                .id
                .strip_prefix("gpt-")
                .is_some_and(|rest| !rest.starts_with("oss") && found::version(rest) >= (5, 4)),
        )
    }

    fn body(&self, request: &Request, turns: Vec<Bytes>, target: &Target) -> Vec<Bytes> {
        let mut out = JsonWriter::default();
        out.raw(r#"{"model":"#).json(&target.model.id).raw(r#","stream":true"#);
        let effort = target.model.nearest_effort(request.effort);
        let summary = effort != Effort::Off && target.dialect.reasoning_summary != Some(false);
        let reasoning = effort_name(effort)
            .map(|name| if summary { json!({ "effort": name, "summary": "auto" }) } else { json!({ "effort": name }) });
        out.raw(r#","store":false"#)
            .field("max_output_tokens", Some(request.output_cap(&target.model).max(MIN_OUTPUT_TOKENS)))
            .field("temperature", target.temperature(request))
            .field("prompt_cache_key", target.cache_key(request, true))
            .field("reasoning", reasoning)
            .field(
                "include",
                (target.dialect.encrypted_reasoning != Some(false)).then_some(["reasoning.encrypted_content"]),
            );
        if let Some(schema) = &request.output {
            out.raw(r#","text":{"format":{"type":"json_schema","name":"answer","strict":true"#);
            out.field("schema", Some(schema)).raw("}}");
        }
        if !request.tools.is_empty() {
            out.raw(r#","tools":"#).array(request.tools.iter(), function);
        }
        out.field("instructions", Some(&request.system_prompt).filter(|prompt| !prompt.trim().is_empty()));
        out.end_with_array("input", turns)
    }

    fn user_turn(&self, out: &mut JsonWriter, turn: &UserTurn<'_>, _: &Target) -> TurnEnding {
        for result in &turn.results {
            out.raw(r#",{"type":"function_call_output","call_id":"#).json(result.id);
            content(out.raw(r#","output":"#), &result.parts);
        }
        for result in turn.results.iter().filter(|result| !result.found.is_empty()) {
            out.raw(r#",{"type":"additional_tools","role":"developer","tools":"#);
            out.array(&result.found, function).raw("}");
        }
        for parts in &turn.prompts {
            content(out.raw(r#",{"role":"user","content":"#), parts);
        }
        TurnEnding::default()
    }

    fn assistant_turn(&self, out: &mut JsonWriter, turn: &AssistantTurn<'_>, _: &Target) {
        // The server checks that an item with an id comes with the reasoning before it, and the reverse. So ids go
        // only behind reasoning, and reasoning only with its encrypted content, since the server has stored none.
        let mut follows_reasoning = false;
        for piece in turn.without_trailing_thinking() {
            match piece {
                ReplyPart::Thinking { signature, .. } => {
                    let item = read_signature::<Value>(*signature).filter(|item| item["encrypted_content"].is_string());
                    follows_reasoning = item.inspect(|item| _ = out.raw(",").json(item)).is_some();
                }
                ReplyPart::Text { text, signature } => {
                    let item = read_signature::<Value>(*signature).unwrap_or_default();
                    out.raw(r#",{"type":"message","role":"assistant""#).field("phase", item["phase"].as_str());
                    match item["id"].as_str().filter(|_| follows_reasoning) {
                        Some(id) => {
                            out.field("id", Some(id)).raw(r#","status":"completed","content":[{"type":"output_text","#);
                            out.raw(r#""annotations":[],"text":"#).string(text).raw("}]}")
                        }
                        None => out.field("content", Some(text)).raw("}"),
                    };
                }
                ReplyPart::Call(call) => {
                    let item = read_signature::<Value>(call.signature).unwrap_or_default();
                    out.raw(r#",{"type":"function_call","call_id":"#).json(&call.id);
                    out.field("id", item["id"].as_str().filter(|_| follows_reasoning)).field("name", Some(&call.name));
                    out.field("arguments", Some(crate::json::to_string(&call.arguments))).raw("}");
                }
            }
        }
    }
}

/// Left out, `strict` is on, and then every optional argument would be required.
fn function(out: &mut JsonWriter, tool: &Arc<ToolSpec>) {
    out.raw(r#"{"type":"function","#).tool_fields(tool, "parameters").raw(r#","strict":false}"#);
}

/// Ends an item with its content: a plain string wherever that will do.
fn content(out: &mut JsonWriter, parts: &[Part<'_>]) {
    if parts.iter().any(Part::is_media) {
        out.array(parts, |out, part| {
            match part {
                Part::Text(text) => out.raw(r#"{"type":"input_text","text":"#).text(text),
                Part::Image { media_type, data } => {
                    out.raw(r#"{"type":"input_image","detail":"auto","image_url":"#).string(&data_url(media_type, data))
                }
                Part::Pdf { name, data, .. } => {
                    out.raw(r#"{"type":"input_file","filename":"#).json(&file_name(*name));
                    out.raw(r#","file_data":"#).string(&data_url("application/pdf", data))
                }
            }
            .raw("}");
        });
    } else {
        out.text(&text_of(parts));
    }
    out.raw("}");
}
