//! Gemini's generateContent, on Google's own API and on Vertex AI.

mod decode;

use bytes::Bytes;
use serde_json::{Value, json};
use url::Url;

use super::sse::SseReader;
use super::turn::{AssistantTurn, Part, ReplyPart, UserTurn, text_of};
use super::{JsonWriter, Limits, Protocol, ReplyReader, Request, Target, TurnEnding, thinking_tokens};
use crate::message::Effort;

/// What Google tells clients to send for a call that has no signature, such as one that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
/// The highest budget that every Gemini 2.5 model takes.
const MAX_THINKING_TOKENS: u64 = 24_576;

pub struct GenerateContent;

impl Protocol for GenerateContent {
    fn url(&self, base: &Url, target: &Target) -> Url {
        let mut url = model_url(base, "google", &target.model.id, "streamGenerateContent");
        url.query_pairs_mut().append_pair("alt", "sse");
        url
    }

    fn reader(&self, _: &Request, _: &Target) -> Box<dyn ReplyReader> {
        SseReader::boxed(decode::GeminiDecoder::default())
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-goog-api-key", "")
    }

    fn limits(&self, _: &Target) -> Limits {
        Limits::GEMINI
    }

    fn accepts_tool_name(&self, name: &str) -> bool {
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
    }

    fn takes_in_result(&self, _: &Part<'_>, _: bool, target: &Target) -> bool {
        !is_before_gemini_3(target)
    }

    fn needs_user_turns(&self) -> bool {
        true
    }

    fn body(&self, request: &Request, turns: Vec<Bytes>, target: &Target) -> Vec<Bytes> {
        let mut out = JsonWriter::default();
        out.raw(r#"{"generationConfig":{"maxOutputTokens":"#).json(&request.output_cap(&target.model));
        out.field("temperature", target.temperature(request)).field("thinkingConfig", thinking(request, target));
        out.field("responseMimeType", request.output.as_ref().map(|_| "application/json"));
        out.field("responseJsonSchema", request.output.as_ref()).raw("}");
        if !request.tools.is_empty() {
            // `parameters` takes only a part of JSON Schema, and `parametersJsonSchema` takes all of it.
            out.raw(r#","tools":[{"functionDeclarations":"#).array(request.tools.iter(), |out, tool| {
                out.raw("{").tool_fields(tool, "parametersJsonSchema").raw("}");
            });
            out.raw("}]");
        }
        if !request.system_prompt.trim().is_empty() {
            out.raw(r#","systemInstruction":{"parts":[{"text":"#).string(&request.system_prompt).raw("}]}");
        }
        out.end_with_array("contents", turns)
    }

    fn user_turn(&self, out: &mut JsonWriter, turn: &UserTurn<'_>, target: &Target) -> TurnEnding {
        // Nothing may follow the function responses in their content.
        if !turn.results.is_empty() {
            out.raw(r#",{"role":"user","parts":"#).array(&turn.results, |out, result| {
                out.raw(r#"{"functionResponse":{"name":"#).json(result.name).field("id", call_id(result.id, target));
                out.raw(if result.is_error { r#","response":{"error":"# } else { r#","response":{"output":"# });
                out.text(&text_of(&result.parts)).raw("}");
                if result.parts.iter().any(Part::is_media) {
                    out.raw(r#","parts":"#).array(result.parts.iter().filter(|part| part.is_media()), part);
                }
                out.raw("}}");
            });
            out.raw("}");
        }
        if !turn.prompts.is_empty() {
            out.raw(r#",{"role":"user","parts":"#).array(turn.prompts.iter().flatten(), part).raw("}");
        }
        TurnEnding::default()
    }

    fn assistant_turn(&self, out: &mut JsonWriter, turn: &AssistantTurn<'_>, target: &Target) {
        // The first call of a reply must have a signature.
        let mut placeholder = (!is_before_gemini_3(target)).then_some(NO_SIGNATURE);
        let pieces = turn.parts.iter().filter(|piece| !matches!(piece, ReplyPart::Thinking { signature: None, .. }));
        out.raw(r#",{"role":"model","parts":"#).array(pieces, |out, piece| {
            let signature = match piece {
                ReplyPart::Text { text, signature } => {
                    out.raw(r#"{"text":"#).string(text);
                    *signature
                }
                ReplyPart::Thinking { text, signature, .. } => {
                    out.raw(r#"{"text":"#).string(text).field("thought", (!text.is_empty()).then_some(true));
                    *signature
                }
                ReplyPart::Call(call) => {
                    out.raw(r#"{"functionCall":{"name":"#).json(&call.name).field("id", call_id(&call.id, target));
                    out.field("args", Some(&call.arguments)).raw("}");
                    call.signature.or(std::mem::take(&mut placeholder))
                }
            };
            out.field("thoughtSignature", signature).raw("}");
        });
        out.raw("}");
    }
}

/// The address of a model's `method`. On Vertex AI, `base` may end with the location or with the publisher.
pub fn model_url(base: &Url, publisher: &str, model: &str, method: &str) -> Url {
    let mut url = base.clone();
    let segments: Vec<_> = base.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let missing: &[&str] = match segments[..] {
        [] => &["v1beta", "models"],
        [.., "locations", _] => &["publishers", publisher, "models"],
        [.., "models"] => &[],
        _ => &["models"],
    };
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(missing).push(&format!("{}:{method}", model.trim_start_matches("models/")));
    }
    url
}

/// Older models have no ids on calls, no media in results, and a budget for thinking in place of levels.
fn is_before_gemini_3(target: &Target) -> bool {
    let version = target.model.id.split_once("gemini-").and_then(|(_, rest)| rest.split(['.', '-']).next());
    matches!(version, Some("1" | "2"))
}

fn call_id<'a>(id: &'a str, target: &Target) -> Option<&'a str> {
    (!is_before_gemini_3(target)).then_some(id)
}

fn thinking(request: &Request, target: &Target) -> Option<Value> {
    let effort = target.model.nearest_effort(request.effort);
    let level = match effort {
        Effort::Default => return None,
        Effort::Off => return Some(json!({ "thinkingBudget": 0 })),
        Effort::Minimal => "MINIMAL",
        Effort::Low => "LOW",
        Effort::Medium => "MEDIUM",
        Effort::High | Effort::Xhigh | Effort::Max => "HIGH",
    };
    Some(match target.dialect.adaptive_thinking.unwrap_or(!is_before_gemini_3(target)) {
        true => json!({ "includeThoughts": true, "thinkingLevel": level }),
        false => json!({ "includeThoughts": true, "thinkingBudget": thinking_tokens(effort).min(MAX_THINKING_TOKENS) }),
    })
}

fn part(out: &mut JsonWriter, part: &Part<'_>) {
    let (media_type, data) = match part {
        Part::Text(text) => {
            out.raw(r#"{"text":"#).text(text).raw("}");
            return;
        }
        Part::Image { media_type, data } => (*media_type, data),
        Part::Pdf { data, .. } => ("application/pdf", data),
    };
    out.raw(r#"{"inlineData":{"mimeType":"#).json(media_type).raw(r#","data":"#).string(data).raw("}}");
}
