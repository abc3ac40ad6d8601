//! The conversation as protocols see it: alternating user and assistant turns, without what a provider would refuse.
//!
//! One bad entry would fail every later request, so the cleaning is done here, for all protocols: each call gets one
//! result and an id that the host accepts, nothing is empty, media go where the host takes them, and
//! reasoning goes back only to the model that produced it.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Renames, Target, found::FoundTools, media::MediaPlan};
use crate::message::{AssistantMessage, Block, Message, ToolSpec, UserContent};
use crate::provider::draft::think_tags;
use crate::saved_text::SavedText;

const NO_RESULT: &str = "This call has no result. It may or may not have run.";
/// The reply that is put between tool results and a prompt, for a host that wants one there.
pub const HAVE_RESULTS: &str = "I have the results.";

/// All that comes between two replies: the results of the first one's calls, in their order, then what the user said.
pub struct UserTurn<'a> {
    pub results: Vec<CallResult<'a>>,
    pub prompts: Vec<Vec<Part<'a>>>,
    /// The time of an error result whose media had to be moved out of it.
    pub moved_from_error: Option<u64>,
}

pub struct CallResult<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub parts: Vec<Part<'a>>,
    pub is_error: bool,
    /// The tools that it loads.
    pub found: Vec<Arc<ToolSpec>>,
}

#[derive(Clone)]
pub enum Part<'a> {
    Text(PartText<'a>),
    Image {
        media_type: &'static str,
        data: &'a str,
    },
    /// No other PDF of the request has the same `number`.
    Pdf {
        name: Option<&'a str>,
        number: usize,
        data: &'a str,
    },
}

#[derive(Clone)]
pub enum PartText<'a> {
    Plain(Cow<'a, str>),
    Saved(&'a SavedText),
}

/// One reply. It has thinking and signatures only if it came from the model now being asked.
pub struct AssistantTurn<'a> {
    pub parts: Vec<ReplyPart<'a>>,
}

pub enum ReplyPart<'a> {
    Text {
        text: &'a str,
        signature: Option<&'a str>,
    },
    /// `tagged` thinking came in `<think>` tags, and has no signature.
    Thinking {
        text: &'a str,
        signature: Option<&'a str>,
        redacted: bool,
        tagged: bool,
    },
    Call(Call<'a>),
}

pub struct Call<'a> {
    pub id: String,
    pub name: Cow<'a, str>,
    pub arguments: Cow<'a, Map<String, Value>>,
    pub signature: Option<&'a str>,
}

/// The ids that calls have on the wire. They depend only on the history, so they are the same after a restart.
#[derive(Default)]
pub struct CallIds {
    /// Each id in use, and how many replacements have been made for it.
    used: HashMap<String, u64>,
    /// The last reply's calls.
    awaited: Vec<AwaitedCall>,
}

struct AwaitedCall {
    saved_id: String,
    wire_id: String,
    wire_name: String,
}

/// Whether `reply` says or does anything. Hosts refuse an empty message, and reasoning that leads to nothing.
pub fn is_sendable(reply: &AssistantMessage) -> bool {
    let counts = |block: &Block| matches!(block, Block::ToolCall(_)) || block.as_text().is_some_and(has_text);
    !reply.failed() && reply.content.iter().any(counts)
}

/// Whether the model that is being asked wrote `reply`.
pub fn is_own(reply: &AssistantMessage, Target { model, .. }: &Target) -> bool {
    reply.provider == model.provider && reply.model == model.id && reply.api == model.api.name()
}

pub fn has_signed_thinking(blocks: &[Block]) -> bool {
    let is_signed = |signature: &str| signature != think_tags::SIGNATURE;
    blocks
        .iter()
        .any(|block| matches!(block, Block::Thinking { thinking_signature: Some(text), .. } if is_signed(text)))
}

/// Parses a signature that holds JSON. `None` if it is in another form, as another program may have saved it.
pub fn read_signature<T: DeserializeOwned>(signature: Option<&str>) -> Option<T> {
    serde_json::from_str(signature?).ok()
}

/// The texts in `parts`, joined by line feeds.
pub fn text_of<'a>(parts: &'a [Part<'_>]) -> PartText<'a> {
    let text = |part: &'a Part<'_>| match part {
        Part::Text(PartText::Plain(text)) => Some(Cow::Borrowed(&**text)),
        Part::Text(PartText::Saved(text)) => Some(text.text().into()),
        _ => None,
    };
    match parts {
        [Part::Text(PartText::Saved(only))] => PartText::Saved(only),
        [Part::Text(PartText::Plain(only))] => PartText::Plain(Cow::Borrowed(only)),
        _ => PartText::Plain(parts.iter().filter_map(text).collect::<Vec<_>>().join("\n").into()),
    }
}

/// The name that OpenAI wants for a PDF.
pub fn file_name(name: Option<&str>) -> String {
    let name = name.filter(|name| has_text(name)).unwrap_or("document");
    if name.to_lowercase().ends_with(".pdf") { name.into() } else { format!("{name}.pdf") }
}

pub fn data_url(media_type: &str, data: &str) -> String {
    format!("data:{media_type};base64,{data}")
}

impl<'a> Part<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(PartText::Plain(text.into()))
    }

    pub fn is_media(&self) -> bool {
        !matches!(self, Self::Text(_))
    }
}

impl<'a> UserTurn<'a> {
    /// `first` is the index of the first of `messages` in the conversation.
    pub fn new(
        messages: &'a [Arc<Message>],
        first: usize,
        ids: &'a CallIds,
        media: &MediaPlan,
        found: &FoundTools,
        target: &Target,
    ) -> Self {
        let mut answers = HashMap::new();
        let mut turn = Self { results: Vec::new(), prompts: Vec::new(), moved_from_error: None };
        for (at, message) in (first..).zip(messages) {
            match &**message {
                Message::ToolResult(result) => _ = answers.entry(&result.tool_call_id).or_insert((at, result)),
                Message::User(user) => turn.prompts.push(match &user.content {
                    UserContent::Text(text) if has_text(text) => vec![Part::text(text)],
                    UserContent::Text(_) => parts(&[], at, "(empty message)", media),
                    UserContent::Blocks(blocks) => parts(blocks, at, "(empty message)", media),
                }),
                Message::Assistant(_) => {}
            }
        }
        let mut moved = Vec::new();
        for AwaitedCall { saved_id, wire_id: id, wire_name: name } in &ids.awaited {
            let Some(&(at, result)) = answers.get(saved_id) else {
                turn.results.push(CallResult {
                    id,
                    name,
                    parts: vec![Part::text(NO_RESULT)],
                    is_error: true,
                    found: Vec::new(),
                });
                continue;
            };
            let takes = |part: &Part<'_>, is_error| target.protocol.takes_in_result(part, is_error, target);
            let mut parts = parts(&result.content, at, "(no output)", media);
            for part in parts.extract_if(.., |part| part.is_media() && !takes(part, result.is_error)) {
                turn.moved_from_error = takes(&part, false).then_some(result.timestamp).or(turn.moved_from_error);
                moved.push(part);
            }
            if parts.is_empty() {
                let is_image = matches!(moved.last(), Some(Part::Image { .. }));
                parts.push(Part::text(if is_image { "(see the image below)" } else { "(see the file below)" }));
            }
            turn.results.push(CallResult { id, name, parts, is_error: result.is_error, found: found.loaded_at(at) });
        }
        if !moved.is_empty() {
            let kind = if moved.iter().all(|part| matches!(part, Part::Image { .. })) { "images" } else { "files" };
            moved.insert(0, Part::text(format!("The {kind} in the tool results above:")));
            turn.prompts.insert(0, moved);
        }
        if turn.results.is_empty() && turn.prompts.is_empty() && target.protocol.needs_user_turns() {
            turn.prompts.push(vec![Part::text("(continue)")]);
        }
        turn
    }
}

impl<'a> AssistantTurn<'a> {
    /// A reply that `is_stale` loses its thinking.
    pub fn new(
        reply: &'a AssistantMessage,
        is_stale: bool,
        ids: &mut CallIds,
        renames: &Renames,
        target: &Target,
    ) -> Self {
        let own = is_own(reply, target);
        let if_own =
            |signature: &'a Option<String>| signature.as_deref().filter(|signature| own && !signature.is_empty());
        ids.awaited.clear();
        let piece = |block: &'a Block| match block {
            Block::Text { text, text_signature } if has_text(text) => {
                Some(ReplyPart::Text { text, signature: if_own(text_signature) })
            }
            Block::Thinking { thinking, thinking_signature, redacted } if own && !is_stale => {
                let tagged = thinking_signature.as_deref() == Some(think_tags::SIGNATURE);
                let signature = if_own(thinking_signature).filter(|_| !tagged);
                Some(ReplyPart::Thinking { text: thinking, signature, redacted: *redacted == Some(true), tagged })
            }
            Block::ToolCall(call) => {
                let (name, arguments) = match renames.to_wire(call) {
                    Some((name, arguments)) => (name.into(), Cow::Owned(arguments)),
                    None => (tool_name(&call.name), Cow::Borrowed(&call.arguments)),
                };
                let id = ids.assign(&call.id, own, target);
                ids.awaited.push(AwaitedCall {
                    saved_id: call.id.clone(),
                    wire_id: id.clone(),
                    wire_name: name.to_string(),
                });
                Some(ReplyPart::Call(Call { id, name, arguments, signature: if_own(&call.thought_signature) }))
            }
            _ => None,
        };
        Self { parts: reply.content.iter().filter_map(piece).collect() }
    }

    /// For servers that refuse reasoning with no text or call after it.
    pub fn without_trailing_thinking(&self) -> &[ReplyPart<'a>] {
        let last = self.parts.iter().rposition(|piece| !matches!(piece, ReplyPart::Thinking { .. }));
        &self.parts[..last.map_or(0, |last| last + 1)]
    }
}

impl CallIds {
    fn assign(&mut self, id: &str, own: bool, target: &Target) -> String {
        let short = target.dialect.short_call_ids == Some(true);
        let is_short = id.len() == 9 && id.bytes().all(|c| c.is_ascii_alphanumeric());
        let valid = if short { is_short } else { target.protocol.accepts_call_id(id, own) };
        let mut wire = id.to_owned();
        if !valid {
            self.used.entry(wire.clone()).or_default();
        }
        while self.used.contains_key(&wire) {
            let made = self.used.entry(id.into()).or_default();
            *made += 1;
            let digest = hex::encode(Sha256::digest(format!("{made}:{id}")));
            wire = if short { digest[..9].into() } else { format!("call_{}", &digest[..24]) };
        }
        self.used.insert(wire.clone(), 0);
        wire
    }
}

fn has_text(text: &str) -> bool {
    !text.trim_start().is_empty()
}

fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub fn is_plain(name: &str, max_length: usize) -> bool {
    (1..=max_length).contains(&name.len()) && name.chars().all(is_plain_char)
}

/// A model may call a tool by any name, but hosts check the names in the history.
fn tool_name(name: &str) -> Cow<'_, str> {
    match name {
        _ if is_plain(name, 64) => name.into(),
        "" => "unnamed".into(),
        _ => name.chars().take(64).map(|c| if is_plain_char(c) { c } else { '_' }).collect(),
    }
}

/// The parts for `blocks`, which are those of message `at`.
fn parts<'a>(blocks: &'a [Block], at: usize, if_empty: &'static str, media: &MediaPlan) -> Vec<Part<'a>> {
    let part = |(index, block): (usize, &'a Block)| match block {
        Block::Text { text, .. } => has_text(text).then(|| Part::text(text)),
        Block::SavedText { text } => Some(Part::Text(PartText::Saved(text))),
        _ => media.part((at, index), block),
    };
    let parts: Vec<_> = blocks.iter().enumerate().filter_map(part).collect();
    if parts.is_empty() { vec![Part::text(if_empty)] } else { parts }
}
