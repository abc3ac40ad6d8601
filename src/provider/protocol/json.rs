//! Fast JSON for protocols: written straight into the request's body, and read from events without copying.

use std::{borrow::Cow, fmt, ops::Deref, sync::Arc};

use bytes::Bytes;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{SeqAccess, Visitor},
};
use serde_json::Value;

use super::{Draft, Failure, per_tool::PerTool, turn::PartText};
use crate::{message::ToolSpec, provider::utf8::Utf8Assembler};

/// A buffer that JSON is appended to.
#[derive(Clone, Default)]
pub struct JsonWriter(pub Vec<u8>);

impl JsonWriter {
    /// Appends `json` as it is, without escaping, so it must not hold text from a user or a model.
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    pub fn json(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        crate::json::write(&mut self.0, value);
        self
    }

    /// As `json`, but several times as fast on long text.
    pub fn string(&mut self, text: &str) -> &mut Self {
        crate::json::write_string(&mut self.0, text);
        self
    }

    pub fn text(&mut self, text: &PartText<'_>) -> &mut Self {
        match text {
            PartText::Plain(text) => _ = self.string(text),
            PartText::Saved(text) => text.write_json(&mut self.0),
        }
        self
    }

    /// Appends the schema of `tool`'s arguments, which is encoded only once.
    pub fn schema(&mut self, tool: &Arc<ToolSpec>) -> &mut Self {
        static ENCODED: PerTool<Arc<str>> = PerTool::new();
        self.raw(&ENCODED.get(tool, || crate::json::to_string(&tool.parameters).into()))
    }

    /// Appends the fields of `tool`: its name, its description, and its schema under `schema_name`.
    pub fn tool_fields(&mut self, tool: &Arc<ToolSpec>, schema_name: &str) -> &mut Self {
        self.raw(r#""name":"#).string(&tool.name).raw(r#","description":"#).string(&tool.description);
        self.raw(",").string(schema_name).raw(":").schema(tool)
    }

    /// Appends a field to an object that already has one, unless there is no value.
    pub fn field(&mut self, name: &str, value: Option<impl Serialize>) -> &mut Self {
        let Some(value) = value else { return self };
        self.raw(",").json(name).raw(":").json(&value)
    }

    /// Starts the next element of an array.
    pub fn comma(&mut self) -> &mut Self {
        if self.0.ends_with(b"[") { self } else { self.raw(",") }
    }

    pub fn array<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) -> &mut Self {
        self.raw("[");
        items.into_iter().for_each(|item| write(self.comma(), item));
        self.raw("]")
    }

    /// Ends the object with the array field `name`, without copying `elements`. Each element has a comma before it.
    pub fn end_with_array(mut self, name: &str, mut elements: Vec<Bytes>) -> Vec<Bytes> {
        self.raw(",").json(name).raw(":[");
        if let Some(first) = elements.first_mut() {
            *first = first.slice(1..);
        }
        [self.0.into()].into_iter().chain(elements).chain(["]}".into()]).collect()
    }
}

pub fn parse<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(data)
        .map_err(|error| Failure::temporary(format!("sent an event that can't be read: {error}.")))
}

/// A string that may hold part of a character, or an array of parts. `null` reads as empty.
#[derive(Default)]
pub struct Text<'a> {
    bytes: Cow<'a, [u8]>,
    pub parts: Vec<TextPart<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TextPart<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Text<'a>,
    #[serde(borrow, alias = "refusal")]
    pub text: Text<'a>,
    #[serde(borrow)]
    pub thinking: Text<'a>,
}

impl Text<'_> {
    /// The string, or the texts of the parts joined by `separator`.
    pub fn joined(&self, separator: &str) -> String {
        let mut utf8 = Utf8Assembler::default();
        let parts: Vec<_> = self.parts.iter().map(|part| part.text.joined(separator)).collect();
        utf8.push(self).into_owned() + utf8.finish() + &parts.join(separator)
    }

    pub fn string(&self) -> String {
        self.joined("")
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or an array of parts")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(Text::default())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_bytes(self)
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Text { bytes: bytes.into(), parts: Vec::new() })
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Text { bytes: bytes.to_vec().into(), parts: Vec::new() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let parts = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?;
        Ok(Text { bytes: Cow::default(), parts })
    }
}

/// `pointer` names fields only. `Value::pointer` would make two strings for each of them.
fn number_at(value: &Value, pointer: &str) -> Option<f64> {
    pointer.split('/').skip(1).try_fold(value, |value, name| value.get(name))?.as_f64()
}

/// The largest of the counts at `pointers` in `usage`.
pub fn count(usage: &Value, pointers: &[&str]) -> u64 {
    pointers.iter().filter_map(|pointer| number_at(usage, pointer)).fold(0.0, f64::max) as u64
}

/// Takes in a report of usage in either of OpenAI's shapes, in which input includes the cached tokens. Reports may
/// come in parts or as running totals.
pub fn add_openai_usage(draft: &mut Draft<'_>, report: &Value) {
    add_cost(draft, report);
    let usage = &mut draft.usage;
    let known_prompt = usage.input + usage.cache_read + usage.cache_write;
    let prompt = count(report, &["/prompt_tokens", "/input_tokens"]).max(known_prompt);
    let read =
        ["/prompt_tokens_details/cached_tokens", "/input_tokens_details/cached_tokens", "/prompt_cache_hit_tokens"];
    let written = ["/prompt_tokens_details/cache_write_tokens", "/input_tokens_details/cache_write_tokens"];
    usage.cache_read = count(report, &read).max(usage.cache_read).min(prompt);
    usage.cache_write = count(report, &written).max(usage.cache_write).min(prompt - usage.cache_read);
    usage.input = prompt - usage.cache_read - usage.cache_write;
    // Gemini and xAI bill reasoning, but count it only in the total.
    let rest_of_total = if prompt > 0 { count(report, &["/total_tokens"]).saturating_sub(prompt) } else { 0 };
    usage.output = count(report, &["/completion_tokens", "/output_tokens"]).max(rest_of_total).max(usage.output);
}

/// Takes in running totals, of which a report leaves out those that have not changed. `pointers` lead to the tokens of
/// input, of output, read from the cache and written to it.
pub fn add_running_usage(draft: &mut Draft<'_>, report: &Value, pointers: [&str; 4]) {
    add_cost(draft, report);
    let usage = &mut draft.usage;
    let totals = [&mut usage.input, &mut usage.output, &mut usage.cache_read, &mut usage.cache_write];
    for (tokens, pointer) in totals.into_iter().zip(pointers) {
        *tokens = Some(count(report, &[pointer])).filter(|&count| count > 0).unwrap_or(*tokens);
    }
}

/// Takes the dollars from a report of usage, as OpenRouter, Perplexity, DeepInfra or xAI gives them.
fn add_cost(draft: &mut Draft<'_>, report: &Value) {
    const TICKS_PER_DOLLAR: f64 = 1e10;
    let number = |pointer: &str| number_at(report, pointer).filter(|number| *number >= 0.0);
    // With the user's own key, OpenRouter's `cost` is only its fee, and the provider behind it bills the rest.
    let upstream = (report["is_byok"] == true).then(|| number("/cost_details/upstream_inference_cost"));
    let dollars = ["/cost", "/cost/total_cost", "/estimated_cost"].into_iter().find_map(number);
    let dollars = dollars.or_else(|| Some(number("/cost_in_usd_ticks")? / TICKS_PER_DOLLAR));
    let whole = dollars.and_then(|dollars| Some(dollars + upstream.unwrap_or(Some(0.0))?));
    draft.reported_cost = whole.filter(|dollars| dollars.is_finite()).or(draft.reported_cost);
}
