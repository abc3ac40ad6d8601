//! Amazon Bedrock's ConverseStream, one protocol for the models of many vendors.

mod decode;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use url::Url;

use super::turn::{AssistantTurn, HAVE_RESULTS, Part, ReplyPart, UserTurn};
use super::{JsonWriter, Limits, Protocol, ReplyReader, Request, Target, TurnEnding, anthropic, effort_name};
use crate::provider::{EffortField, Replay};

/// What AWS's own clients escape in a path segment. A model's id may be an ARN, with `:` and `/` in it.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const CACHE_POINT: &str = r#",{"cachePoint":{"type":"default"}}"#;

pub struct ConverseStream;

impl Protocol for ConverseStream {
    fn url(&self, base: &Url, target: &Target) -> Url {
        let (mut url, model) = (base.clone(), utf8_percent_encode(&target.model.id, ESCAPED));
        url.set_path(&format!("{}/model/{model}/converse-stream", base.path().trim_end_matches('/')));
        url
    }

    fn headers(&self, _: &Target) -> Vec<(&'static str, &'static str)> {
        vec![("content-type", "application/json"), ("accept", "application/vnd.amazon.eventstream")]
    }

    fn reader(&self, _: &Request, _: &Target) -> Box<dyn ReplyReader> {
        Box::<decode::ConverseReader>::default()
    }

    fn limits(&self, _: &Target) -> Limits {
        Limits::BEDROCK
    }

    fn takes_in_result(&self, part: &Part<'_>, is_error: bool, target: &Target) -> bool {
        matches!(part, Part::Image { .. }) && !is_error && target.is_claude()
    }

    fn binds_thinking(&self) -> bool {
        true
    }

    fn needs_user_turns(&self) -> bool {
        true
    }

    fn needs_tools_for_calls(&self) -> bool {
        true
    }

    fn body(&self, request: &Request, turns: Vec<Bytes>, target: &Target) -> Vec<Bytes> {
        let mut out = JsonWriter::default();
        let (fields, temperature) = match target.is_claude() {
            true => anthropic::thinking_fields(request, target),
            false => (effort_fields(request, target), target.temperature(request)),
        };
        out.raw(r#"{"inferenceConfig":{"maxTokens":"#).json(&request.output_cap(&target.model));
        out.field("temperature", temperature).raw("}");
        out.field("additionalModelRequestFields", Some(fields).filter(|fields| !fields.is_empty()));
        if let Some(schema) = &request.output {
            let structure = json!({ "jsonSchema": { "name": "answer", "schema": schema.to_string() } });
            out.field("outputConfig", Some(json!({ "textFormat": { "type": "json_schema", "structure": structure } })));
        }
        if !request.tools.is_empty() {
            out.raw(r#","toolConfig":{"tools":"#).array(request.tools.iter(), |out, tool| {
                out.raw(r#"{"toolSpec":{"name":"#).json(&tool.name);
                out.field("description", Some(&tool.description).filter(|text| !text.is_empty()));
                out.raw(r#","inputSchema":{"json":"#).schema(tool).raw("}}}");
            });
            out.raw("}");
        }
        if !request.system_prompt.trim().is_empty() {
            out.raw(r#","system":[{"text":"#).string(&request.system_prompt).raw("}");
            out.raw(if has_cache_points(target) { CACHE_POINT } else { "" }).raw("]");
        }
        out.end_with_array("messages", turns)
    }

    fn user_turn(&self, out: &mut JsonWriter, turn: &UserTurn<'_>, target: &Target) -> TurnEnding {
        // Only Claude and Nova know a result's status.
        let has_status = target.is_claude() || target.model.id.contains("nova");
        out.raw(r#",{"role":"user","content":["#);
        for result in &turn.results {
            out.comma().raw(r#"{"toolResult":{"toolUseId":"#).json(result.id);
            out.field("status", (result.is_error && has_status).then_some("error"));
            out.raw(r#","content":"#).array(&result.parts, part).raw("}}");
        }
        if has_strict_roles(target) && !turn.results.is_empty() && !turn.prompts.is_empty() {
            out.raw(r#"]},{"role":"assistant","content":[{"text":"#).json(HAVE_RESULTS);
            out.raw(r#"}]},{"role":"user","content":["#);
        }
        turn.prompts.iter().flatten().for_each(|prompt| part(out.comma(), prompt));
        let cached = if has_cache_points(target) { r#",{"cachePoint":{"type":"default"}}]}"# } else { "]}" };
        TurnEnding { plain: "]}", cached }
    }

    fn assistant_turn(&self, out: &mut JsonWriter, turn: &AssistantTurn<'_>, target: &Target) {
        let has_call = turn.parts.iter().any(|piece| matches!(piece, ReplyPart::Call(_)));
        let is_taken = |piece: &&ReplyPart<'_>| match piece {
            ReplyPart::Thinking { .. } if target.dialect.replay_reasoning == Some(Replay::Never) => false,
            ReplyPart::Thinking { text, signature: None, tagged, .. } => {
                !(target.is_claude() || *tagged || text.is_empty())
            }
            ReplyPart::Text { .. } => !(has_call && has_strict_roles(target)),
            _ => true,
        };
        let pieces = turn.without_trailing_thinking().iter().filter(is_taken);
        out.raw(r#",{"role":"assistant","content":"#).array(pieces, |out, piece| {
            match piece {
                ReplyPart::Text { text, .. } => out.raw(r#"{"text":"#).string(text),
                ReplyPart::Thinking { signature: Some(data), redacted: true, .. } => {
                    out.raw(r#"{"reasoningContent":{"redactedContent":"#).json(data).raw("}")
                }
                ReplyPart::Thinking { text, signature, .. } => {
                    out.raw(r#"{"reasoningContent":{"reasoningText":{"text":"#).string(text);
                    out.field("signature", *signature).raw("}}")
                }
                ReplyPart::Call(call) => {
                    out.raw(r#"{"toolUse":{"toolUseId":"#).json(&call.id).field("name", Some(&call.name));
                    out.field("input", Some(&call.arguments)).raw("}")
                }
            }
            .raw("}");
        });
        out.raw("}");
    }
}

fn has_cache_points(target: &Target) -> bool {
    target.dialect.cache_markers.unwrap_or_else(|| target.is_claude())
}

/// Llama refuses text beside tool calls, and beside their results.
fn has_strict_roles(target: &Target) -> bool {
    target.dialect.strict_roles.unwrap_or_else(|| target.model.id.contains("meta."))
}

fn effort_fields(request: &Request, target: &Target) -> Map<String, Value> {
    let field = |name| match target.dialect.effort_field {
        Some(EffortField::Reasoning) => ("reasoning".into(), json!({ "effort": name })),
        _ => ("reasoning_effort".into(), name),
    };
    effort_name(target.model.nearest_effort(request.effort)).map(field).into_iter().collect()
}

fn part(out: &mut JsonWriter, part: &Part<'_>) {
    match part {
        Part::Text(text) => out.raw(r#"{"text":"#).text(text).raw("}"),
        Part::Image { media_type, data } => {
            out.raw(r#"{"image":{"format":"#).json(media_type.trim_start_matches("image/"));
            out.raw(r#","source":{"bytes":"#).string(data).raw("}}}")
        }
        // A document needs text beside it, and a name that is unique in the request and has no dot.
        Part::Pdf { name, number, data } => {
            let label = format!("document {}", number + 1);
            let file = name.map(|name| format!(", {name:?}")).unwrap_or_default();
            out.raw(r#"{"text":"#).json(&format!("Attached is {label}{file}."));
            out.raw(r#"},{"document":{"format":"pdf","name":"#).json(&label);
            out.raw(r#","source":{"bytes":"#).string(data).raw("}}}")
        }
    };
}
