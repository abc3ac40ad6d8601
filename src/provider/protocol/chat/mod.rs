//! OpenAI's Chat Completions, as the many servers that copy it speak it.

mod decode;

use bytes::Bytes;
use serde_json::{Value, json};
use url::Url;

use super::sse::SseReader;
use super::turn::{AssistantTurn, Call, HAVE_RESULTS, Part, ReplyPart, UserTurn};
use super::turn::{data_url, file_name, is_plain, read_signature, text_of};
use super::{JsonWriter, Limits, Protocol, ReplyReader, Target, TurnEnding, anthropic, append_path, effort_name};
use crate::message::Effort;
use crate::provider::{EffortField, Replay, Request};

const MAX_TOOLS: usize = 128;
/// The signature of thinking that came as a part of the content, as Mistral sends it.
const IN_CONTENT: &str = "content";

pub struct ChatCompletions;

impl Protocol for ChatCompletions {
    fn url(&self, base: &Url, _: &Target) -> Url {
        append_path(base, "/chat/completions")
    }

    fn reader(&self, _: &Request, _: &Target) -> Box<dyn ReplyReader> {
        SseReader::boxed(decode::ChatDecoder::default())
    }

    /// A compatible server may need its own ids back, whatever they look like.
    fn accepts_call_id(&self, id: &str, own: bool) -> bool {
        if own { !id.is_empty() } else { is_plain(id, 40) }
    }

    fn limits(&self, target: &Target) -> Limits {
        if target.is_claude() { Limits::CLAUDE } else { Limits { tools: MAX_TOOLS, ..Limits::OPENAI } }
    }

    fn takes_in_result(&self, _: &Part<'_>, _: bool, _: &Target) -> bool {
        false
    }

    fn takes_optional_output(&self) -> bool {
        false
    }

    fn body(&self, request: &Request, mut turns: Vec<Bytes>, target: &Target) -> Vec<Bytes> {
        let mut out = JsonWriter::default();
        out.raw(r#"{"model":"#).json(&target.model.id).raw(r#","stream":true"#);
        let dialect = &target.dialect;
        let cap = if dialect.max_completion_tokens == Some(true) { "max_completion_tokens" } else { "max_tokens" };
        out.field("stream_options", (dialect.stream_options != Some(false)).then(|| json!({ "include_usage": true })))
            .field(cap, Some(request.output_cap(&target.model)))
            .field("temperature", target.temperature(request))
            .field("prompt_cache_key", target.cache_key(request, false));
        if let Some(schema) = &request.output {
            out.raw(r#","response_format":{"type":"json_schema","json_schema":{"name":"answer","strict":true"#);
            out.field("schema", Some(schema)).raw("}}");
        }
        let effort = target.model.nearest_effort(request.effort);
        if let Some(name) = effort_name(effort) {
            match dialect.effort_field {
                Some(EffortField::Reasoning) => out.field("reasoning", Some(json!({ "effort": name }))),
                Some(EffortField::Thinking) if effort == Effort::Off => out.raw(r#","thinking":{"type":"disabled"}"#),
                Some(EffortField::Thinking) => {
                    out.raw(r#","thinking":{"type":"enabled"}"#).field("reasoning_effort", Some(name))
                }
                _ => out.field("reasoning_effort", Some(name)),
            };
        }
        if !request.tools.is_empty() {
            out.raw(r#","tools":"#).array(request.tools.iter(), |out, tool| {
                out.raw(r#"{"type":"function","function":{"#).tool_fields(tool, "parameters").raw("}}");
            });
        }
        if !request.system_prompt.trim().is_empty() {
            let mut system = JsonWriter::default();
            content(system.raw(r#",{"role":"system""#), &[Part::text(&*request.system_prompt)], target);
            let ending = anthropic::cache_ending(&mut system, has_cache_markers(target));
            system.raw(ending.cached);
            turns.insert(0, system.0.into());
        }
        out.end_with_array("messages", turns)
    }

    fn user_turn(&self, out: &mut JsonWriter, turn: &UserTurn<'_>, target: &Target) -> TurnEnding {
        for result in &turn.results {
            out.raw(r#",{"role":"tool","tool_call_id":"#).json(result.id);
            content(out, &[Part::Text(text_of(&result.parts))], target);
        }
        if target.dialect.strict_roles == Some(true) && !turn.prompts.is_empty() {
            if !turn.results.is_empty() {
                out.raw(r#",{"role":"assistant","content":"#).json(HAVE_RESULTS).raw("}");
            }
            content(out.raw(r#",{"role":"user""#), &turn.prompts.concat(), target);
        } else {
            turn.prompts.iter().for_each(|parts| content(out.raw(r#",{"role":"user""#), parts, target));
        }
        anthropic::cache_ending(out, has_cache_markers(target))
    }

    fn assistant_turn(&self, out: &mut JsonWriter, turn: &AssistantTurn<'_>, target: &Target) {
        let (mut text, mut reasoning, mut calls) = (String::new(), String::new(), Vec::new());
        let (mut field, mut details) = (None, None::<Vec<Value>>);
        for piece in &turn.parts {
            match piece {
                ReplyPart::Text { text: more, .. } => text.push_str(more),
                // Models that think in tags want their thinking back between tool calls, and at no other time.
                ReplyPart::Thinking { text: more, tagged: true, .. } => {
                    let has_call = turn.parts.iter().any(|piece| matches!(piece, ReplyPart::Call(_)));
                    if has_call && target.dialect.replay_reasoning != Some(Replay::Never) {
                        text.insert_str(0, &format!("<think>\n{}\n</think>\n\n", more.trim_end()));
                    }
                }
                ReplyPart::Thinking { text: more, signature, .. } => {
                    reasoning.push_str(more);
                    field = field
                        .or(signature.filter(|name| matches!(*name, "reasoning" | "reasoning_content" | IN_CONTENT)));
                    details = details.or_else(|| read_signature(*signature));
                }
                ReplyPart::Call(call) => calls.push(call),
            }
        }
        out.raw(r#",{"role":"assistant","content":"#);
        match (target.dialect.replay_reasoning, field) {
            (Some(Replay::Never), _) => out.string(&text),
            (Some(Replay::Always), _) => out.string(&text).field("reasoning_content", Some(reasoning)),
            (Some(Replay::Content), _) | (_, Some(IN_CONTENT)) if !reasoning.is_empty() => {
                let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": reasoning }] });
                let text = (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
                out.array([thinking].into_iter().chain(text), |out, part| _ = out.json(&part))
            }
            (_, Some(field)) if details.is_none() && field != IN_CONTENT => {
                out.string(&text).field(field, Some(reasoning))
            }
            _ => out.string(&text).field("reasoning_details", details),
        };
        if !calls.is_empty() {
            // Gemini signs only the first call of a reply, and wants a signature there.
            let placeholder = target.dialect.foreign_signature.as_ref();
            let mut placeholder = placeholder.map(|signature| json!({ "google": { "thought_signature": signature } }));
            out.raw(r#","tool_calls":"#).array(calls, |out, call| tool_call(out, call, placeholder.take()));
        }
        out.raw("}");
    }
}

/// Some gateways pass Anthropic's cache markers on.
fn has_cache_markers(target: &Target) -> bool {
    target.dialect.cache_markers == Some(true)
}

fn tool_call(out: &mut JsonWriter, call: &Call<'_>, placeholder: Option<Value>) {
    let signed =
        read_signature::<Value>(call.signature).and_then(|mut extra| Some(extra.get_mut("extra_content")?.take()));
    out.raw(r#"{"id":"#).json(&call.id).raw(r#","type":"function","function":{"name":"#).json(&call.name);
    out.raw(r#","arguments":"#).string(&crate::json::to_string(&call.arguments)).raw("}");
    out.field("extra_content", signed.or(placeholder)).raw("}");
}

/// Ends a message with its content: a plain string wherever that will do.
fn content(out: &mut JsonWriter, parts: &[Part<'_>], target: &Target) {
    out.raw(r#","content":"#);
    if has_cache_markers(target) || parts.iter().any(Part::is_media) {
        out.array(parts, |out, part| {
            match part {
                Part::Text(text) => out.raw(r#"{"type":"text","text":"#).text(text).raw("}"),
                Part::Image { media_type, data } => {
                    out.raw(r#"{"type":"image_url","image_url":{"url":"#).string(&data_url(media_type, data)).raw("}}")
                }
                Part::Pdf { name, data, .. } => {
                    out.raw(r#"{"type":"file","file":{"filename":"#).json(&file_name(*name));
                    out.raw(r#","file_data":"#).string(&data_url("application/pdf", data)).raw("}}")
                }
            };
        });
    } else {
        out.text(&text_of(parts));
    }
    out.raw("}");
}
