//! Replies from Chat Completions.
//!
//! Compatible servers omit, repeat or change a tool call's `index` and `id`, so neither tells which call a fragment
//! belongs to. The decoder also considers the name, and whether the arguments so far are complete JSON.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::super::json::{Text, add_openai_usage, parse};
use super::super::{Draft, Failure, Progress, empty_thinking, sse::Decoder, stop};
use super::IN_CONTENT;

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<Value>>,
    x_groq: Option<Box<Value>>,
    error: Option<IgnoredAny>,
    /// MiniMax's status.
    base_resp: Option<Box<Value>>,
    /// With this and no choices, the event is itself an error, as vLLM and several Chinese hosts send one.
    #[serde(alias = "error_code")]
    code: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    /// The whole reply, from a server that does not stream.
    #[serde(borrow)]
    message: Option<Box<Delta<'a>>>,
    finish_reason: Option<String>,
    /// The reason that the provider behind OpenRouter gave.
    native_finish_reason: Option<String>,
    usage: Option<Box<Value>>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Text<'a>,
    #[serde(borrow)]
    refusal: Text<'a>,
    #[serde(borrow)]
    reasoning_content: Text<'a>,
    #[serde(borrow)]
    reasoning: Text<'a>,
    reasoning_details: Option<Vec<Value>>,
    #[serde(borrow)]
    tool_calls: Option<Vec<Fragment<'a>>>,
}

#[derive(Deserialize)]
struct Fragment<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    extra_content: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    name: Option<String>,
    /// A piece of JSON in a string, or the whole object.
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

/// What a fragment says about the call that it belongs to. Absent strings are empty.
struct CallIdentity {
    index: Option<i64>,
    id: String,
    name: String,
}

#[derive(Default)]
pub struct ChatDecoder {
    /// Each call, and its block in the draft.
    calls: Vec<(CallIdentity, usize)>,
    /// The last thinking block. Its signature is the name of the field that it came in, or else `details`.
    thinking: Option<usize>,
    /// OpenRouter's record of the reasoning, which has to go back.
    details: Vec<Value>,
    /// The words with which the model refused. The reason for finishing doesn't show a refusal.
    refusal: Vec<u8>,
}

impl Decoder for ChatDecoder {
    fn done(&mut self, draft: &mut Draft<'_>) -> Progress {
        self.conclude(draft);
        // Some servers never give a reason for finishing, but a stream with nothing in it is no reply.
        if draft.is_empty() { Progress::Streaming } else { Progress::Ended }
    }

    fn event(&mut self, data: &[u8], draft: &mut Draft<'_>) -> Result<Progress, Failure> {
        let chunk: Chunk<'_> = parse(data)?;
        let choice = chunk.choices.as_deref().and_then(<[_]>::first);
        let reports = [
            chunk.usage.as_deref(),
            chunk.x_groq.as_ref().map(|groq| &groq["usage"]),
            choice.and_then(|choice| choice.usage.as_deref()),
        ];
        reports.into_iter().flatten().for_each(|report| add_openai_usage(draft, report));
        if chunk.error.is_some() || choice.is_some_and(|choice| choice.error.is_some()) {
            draft.has_ended = reports.into_iter().flatten().any(Value::is_object);
            return Err(Failure::in_stream(data));
        }
        chunk.vendor_error(data).map_or(Ok(()), Err)?;
        let Some(choice) = choice else { return Ok(Progress::Streaming) };
        if let Some(delta) = choice.delta.as_ref().or(choice.message.as_deref().filter(|_| draft.is_empty())) {
            self.delta(delta, draft)?;
        }
        let Some(reason) = choice.finish_reason.as_deref().filter(|reason| !reason.is_empty()) else {
            return Ok(Progress::Streaming);
        };
        stop::record(reason, None, draft);
        if let Some(native) = choice.native_finish_reason.as_deref().filter(|native| *native != reason) {
            // The native reason explains a failure, and may name one that the common reason hides.
            stop::record(reason, Some(native), draft);
            stop::record(native, None, draft);
        }
        self.conclude(draft);
        Ok(Progress::Finished)
    }
}

impl Chunk<'_> {
    /// An error that is reported somewhere else than in `error`. `data` is the whole event.
    fn vendor_error(&self, data: &[u8]) -> Option<Failure> {
        let is_set = |code: &&Value| {
            let word = code.as_str().map_or_else(|| code.to_string(), str::to_lowercase);
            !matches!(word.as_str(), "" | "null" | "0" | "200" | "ok" | "success")
        };
        let in_stream = |error: Value| Failure::in_stream(json!({ "error": error }).to_string().as_bytes());
        if let Some(error) = self.x_groq.as_ref().map(|groq| &groq["error"]).filter(is_set) {
            // Groq says here that it ended a stream early, such as for lack of capacity.
            return Some(Failure { retryable: true, ..in_stream(error.clone()) });
        }
        if let Some(status) = &self.base_resp
            && let Some(code) = Some(&status["status_code"]).filter(is_set)
        {
            let message = format!("{} ({code})", status["status_msg"].as_str().unwrap_or_default());
            // These are an unknown error, a timeout and a rate limit.
            let retryable = matches!(code.as_u64(), Some(1000..=1002));
            return Some(Failure { retryable, ..in_stream(message.into()) });
        }
        let has_choices = self.choices.as_ref().is_some_and(|choices| !choices.is_empty());
        (!has_choices && self.code.as_deref().filter(is_set).is_some()).then(|| Failure::in_stream(data))
    }
}

impl ChatDecoder {
    fn delta(&mut self, delta: &Delta<'_>, draft: &mut Draft<'_>) -> Result<(), Failure> {
        // Some servers send the same words in both fields.
        let (field, reasoning) = match &delta.reasoning_content {
            text if text.is_empty() => ("reasoning", &delta.reasoning),
            text => ("reasoning_content", text),
        };
        self.think(reasoning, field, draft);
        for detail in delta.reasoning_details.iter().flatten() {
            draft.count_bytes(crate::json::size(detail));
            self.add_detail(detail);
        }
        for part in &delta.content.parts {
            self.think(part.thinking.string().as_bytes(), IN_CONTENT, draft);
            draft.text_bytes(&part.text);
        }
        self.refusal.extend_from_slice(&delta.refusal);
        for text in [&delta.content, &delta.refusal] {
            draft.text_bytes(text);
        }
        delta.tool_calls.iter().flatten().try_for_each(|fragment| self.fragment(fragment, draft))
    }

    /// Adds `reasoning`, which came in `field`, to the draft.
    fn think(&mut self, reasoning: &[u8], field: &str, draft: &mut Draft<'_>) {
        if let Some(block) = draft.thinking_bytes(reasoning)
            && self.thinking.replace(block) != Some(block)
        {
            draft.set_signature(block, field.into());
        }
    }

    /// Joins the streamed pieces of a reasoning text or summary, which must be sent back as one entry.
    fn add_detail(&mut self, detail: &Value) {
        let continued = |last: &&mut Value| {
            let streams = matches!(detail["type"].as_str(), Some("reasoning.text" | "reasoning.summary"));
            let sealed = last["signature"].as_str().is_some_and(|signature| !signature.is_empty());
            streams && !sealed && last["type"] == detail["type"] && last["index"] == detail["index"]
        };
        let (Some(Value::Object(last)), Some(fields)) = (self.details.last_mut().filter(continued), detail.as_object())
        else {
            return self.details.push(detail.clone());
        };
        for (name, value) in fields {
            match (last.get_mut(name), value) {
                (Some(Value::String(text)), Value::String(more)) if name == "text" || name == "summary" => {
                    text.push_str(more)
                }
                (_, Value::Null) => {}
                _ => _ = last.insert(name.clone(), value.clone()),
            }
        }
    }

    /// Adds to the draft what is whole only at the end of the reply.
    fn conclude(&mut self, draft: &mut Draft<'_>) {
        if !self.refusal.is_empty() {
            stop::record("refusal", Some(&*String::from_utf8_lossy(&self.refusal)), draft);
        }
        if !self.details.is_empty() {
            let block = *self.thinking.get_or_insert_with(|| draft.start(empty_thinking(None)));
            draft.set_signature(block, crate::json::to_string(&self.details));
        }
    }

    /// Adds `fragment` to its tool call.
    fn fragment(&mut self, fragment: &Fragment<'_>, draft: &mut Draft<'_>) -> Result<(), Failure> {
        let function = fragment.function.as_ref();
        let raw = function.and_then(|function| function.arguments).map_or("", RawValue::get).as_bytes();
        let quoted: Option<Text<'_>> = raw.starts_with(b"\"").then(|| parse(raw)).transpose()?;
        let mut arguments = quoted.as_deref().unwrap_or(raw);
        let name = function.and_then(|function| function.name.clone()).unwrap_or_default();
        let identity = CallIdentity { index: fragment.index, id: fragment.id.clone().unwrap_or_default(), name };

        let nearest = self.nearest(&identity).and_then(|at| self.calls.get_mut(at));
        let block = match nearest {
            Some((known, block)) if identity.repeats(known, arguments, draft.streamed(*block)) => {
                arguments = b"";
                *block
            }
            Some((known, block)) if !identity.starts_after(known, arguments, draft.streamed(*block)) => {
                if known.learn(identity) {
                    draft.identify_call(*block, Some(&known.id), Some(&known.name));
                    draft.check_size().map_err(Failure::fatal)?;
                }
                *block
            }
            None if identity.id.is_empty() && identity.name.is_empty() && arguments.is_empty() => return Ok(()),
            _ => {
                let block = draft.start_call(identity.id.clone(), identity.name.clone());
                self.calls.push((identity, block));
                draft.check_size().map_err(Failure::fatal)?;
                block
            }
        };
        draft.push_bytes(block, arguments);
        if let Some(extra) = &fragment.extra_content {
            draft.set_signature(block, json!({ "extra_content": extra }).to_string());
        }
        Ok(())
    }

    /// The latest of the calls that agree most with `identity`. An id counts for more than an index.
    fn nearest(&self, identity: &CallIdentity) -> Option<usize> {
        let agreement = |known: &CallIdentity| {
            (
                !identity.id.is_empty() && identity.id == known.id,
                identity.index.is_some() && identity.index == known.index,
            )
        };
        (0..self.calls.len()).max_by_key(|&at| agreement(&self.calls[at].0))
    }
}

impl CallIdentity {
    /// Whether a server sends a whole call again, which must not run twice.
    fn repeats(&self, known: &Self, arguments: &[u8], so_far: &str) -> bool {
        let same_call = !self.id.is_empty() && (&self.id, self.index) == (&known.id, known.index);
        same_call && arguments == so_far.as_bytes() && is_whole(arguments)
    }

    /// Whether a fragment with this identity and `arguments` starts a call, and does not go on with `known`.
    fn starts_after(&self, known: &Self, arguments: &[u8], so_far: &str) -> bool {
        let new_id = !self.id.is_empty() && !known.id.is_empty() && self.id != known.id;
        let new_index = self.index.is_some() && known.index.is_some() && self.index != known.index;
        let opens = arguments.is_empty() || arguments.trim_ascii_start().starts_with(b"{");
        if self.name.is_empty() || known.name.is_empty() {
            opens && new_id && new_index && (arguments.is_empty() || is_whole(so_far.as_bytes()))
        } else if self.name != known.name {
            // If none of these holds, the fragment continues a name that is streamed in pieces.
            new_index || !self.id.is_empty() || known.id.is_empty() || !so_far.is_empty()
        } else if !opens || new_index {
            opens
        } else if is_whole(so_far.as_bytes()) {
            new_id || !arguments.is_empty()
        } else {
            new_id && (arguments.is_empty() || so_far.is_empty() && is_whole(arguments))
        }
    }

    /// Takes the id or the name that a later fragment brings, and tells whether there was any.
    fn learn(&mut self, later: Self) -> bool {
        let (brings_id, brings_name) =
            (self.id.is_empty() && !later.id.is_empty(), !later.name.is_empty() && later.name != self.name);
        if brings_id {
            self.id = later.id;
        }
        if brings_name {
            self.name += &later.name;
        }
        brings_id || brings_name
    }
}

fn is_whole(arguments: &[u8]) -> bool {
    arguments.trim_ascii_end().ends_with(b"}") && serde_json::from_slice::<IgnoredAny>(arguments).is_ok()
}
