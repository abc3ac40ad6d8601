//! The conversation as encoders see it: inputs and outputs in turn, with nothing left that a provider would refuse.
//!
//! One bad entry would fail every later request, so the cleaning is done here, for all protocols: each call gets one
//! result and an id that the host accepts, nothing is empty, an image is an image, and reasoning goes back only to
//! the model that did it.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::Target;
use crate::{
    image::{Format, MAX_BASE64_BYTES, MAX_SIDE},
    message::{AssistantMessage, Block, Message, UserContent},
    provider::{Api, Modality},
};

/// The limit on an image, in base64, for providers other than Anthropic.
const MAX_IMAGE_BYTES: usize = 20 << 20;

/// All that comes between two replies: the results of the first one's calls, in their order, then what the user said.
pub struct Input<'a> {
    pub results: Vec<CallResult<'a>>,
    pub prompts: Vec<Vec<Part<'a>>>,
}

pub struct CallResult<'a> {
    pub id: &'a str,
    pub parts: Vec<Part<'a>>,
    pub is_error: bool,
}

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Text(&'a str),
    Image { media_type: &'static str, data: &'a str },
}

/// One reply. Only that of the model now being asked has thinking and signatures.
pub struct Output<'a> {
    pub pieces: Vec<Piece<'a>>,
}

pub enum Piece<'a> {
    Text { text: &'a str, signature: Option<&'a str> },
    Thinking { text: &'a str, signature: Option<&'a str>, redacted: bool },
    Call(Call<'a>),
}

pub struct Call<'a> {
    pub id: String,
    pub name: Cow<'a, str>,
    pub arguments: &'a Map<String, Value>,
    pub signature: Option<&'a str>,
}

/// The ids that calls have on the wire. They depend only on the history, so they are the same after a restart.
#[derive(Default)]
pub struct CallIds {
    /// Each id in use, and how many stand-ins have been made for it.
    used: HashMap<String, u64>,
    /// The last reply's calls: the id in the history, and that on the wire.
    awaited: Vec<(String, String)>,
}

/// Whether `reply` says or does anything. Hosts refuse an empty message, and reasoning that leads to nothing.
pub fn is_sendable(reply: &AssistantMessage) -> bool {
    let counts = |block: &Block| matches!(block, Block::ToolCall(_)) || block.as_text().is_some_and(has_text);
    !reply.failed() && reply.content.iter().any(counts)
}

/// A signature that holds JSON. One that another program wrote in a form of its own reads as none.
pub fn read_signature<T: DeserializeOwned>(signature: Option<&str>) -> Option<T> {
    serde_json::from_str(signature?).ok()
}

/// The text among `parts`, a line apart.
pub fn text_of<'a>(parts: &[Part<'a>]) -> Cow<'a, str> {
    let text = |part: &Part<'a>| if let Part::Text(text) = part { Some(*text) } else { None };
    match parts {
        [Part::Text(only)] => (*only).into(),
        _ => parts.iter().filter_map(text).collect::<Vec<_>>().join("\n").into(),
    }
}

pub fn data_url(media_type: &str, data: &str) -> String {
    format!("data:{media_type};base64,{data}")
}

impl Part<'_> {
    pub fn is_image(&self) -> bool {
        matches!(self, Self::Image { .. })
    }
}

impl<'a> Input<'a> {
    pub fn new(messages: &'a [Arc<Message>], ids: &'a CallIds, target: &Target) -> Self {
        let mut answers = HashMap::new();
        let mut prompts = Vec::new();
        for message in messages {
            match &**message {
                Message::ToolResult(result) => _ = answers.entry(&result.tool_call_id).or_insert(result),
                Message::User(user) => prompts.push(match &user.content {
                    UserContent::Text(text) if has_text(text) => vec![Part::Text(text)],
                    UserContent::Text(_) => parts(&[], "(empty message)", target),
                    UserContent::Blocks(blocks) => parts(blocks, "(empty message)", target),
                }),
                Message::Assistant(_) => {}
            }
        }
        let result = |(own, id): &'a (String, String)| match answers.get(own) {
            Some(result) => {
                CallResult { id, parts: parts(&result.content, "(no output)", target), is_error: result.is_error }
            }
            None => CallResult {
                id,
                parts: vec![Part::Text("This call has no result. It may or may not have run.")],
                is_error: true,
            },
        };
        Self { results: ids.awaited.iter().map(result).collect(), prompts }
    }
}

impl<'a> Output<'a> {
    pub fn new(reply: &'a AssistantMessage, ids: &mut CallIds, target: &Target) -> Self {
        let model = &target.model;
        let own = reply.provider == model.provider && reply.model == model.id && reply.api == model.api.name();
        let if_own =
            |signature: &'a Option<String>| signature.as_deref().filter(|signature| own && !signature.is_empty());
        ids.awaited.clear();
        let piece = |block: &'a Block| match block {
            Block::Text { text, text_signature } if has_text(text) => {
                Some(Piece::Text { text, signature: if_own(text_signature) })
            }
            Block::Thinking { thinking, thinking_signature, redacted } if own => Some(Piece::Thinking {
                text: thinking,
                signature: if_own(thinking_signature),
                redacted: *redacted == Some(true),
            }),
            Block::ToolCall(call) => Some(Piece::Call(Call {
                id: ids.assign(&call.id, own, target),
                name: tool_name(&call.name),
                arguments: &call.arguments,
                signature: if_own(&call.thought_signature),
            })),
            _ => None,
        };
        let mut pieces: Vec<_> = reply.content.iter().filter_map(piece).collect();
        if model.api != Api::OpenaiCompletions {
            // Reasoning must lead to something.
            while pieces.pop_if(|piece| matches!(piece, Piece::Thinking { .. })).is_some() {}
        }
        Self { pieces }
    }
}

impl CallIds {
    fn assign(&mut self, id: &str, own: bool, target: &Target) -> String {
        let short = target.dialect.short_call_ids == Some(true);
        let valid = match target.model.api {
            _ if short => id.len() == 9 && id.bytes().all(|c| c.is_ascii_alphanumeric()),
            // A compatible host may need its own ids back, whatever they look like.
            Api::OpenaiCompletions if own => !id.is_empty(),
            Api::OpenaiCompletions => is_plain(id, 40),
            _ => is_plain(id, 64),
        };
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
        self.awaited.push((id.into(), wire.clone()));
        wire
    }
}

fn has_text(text: &str) -> bool {
    !text.trim_start().is_empty()
}

fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn is_plain(name: &str, max_length: usize) -> bool {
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

fn parts<'a>(blocks: &'a [Block], if_empty: &'static str, target: &Target) -> Vec<Part<'a>> {
    let part = |block: &'a Block| match block {
        Block::Text { text, .. } if has_text(text) => Some(Part::Text(text)),
        Block::Image { data, .. } => Some(image(data, target)),
        _ => None,
    };
    let parts: Vec<_> = blocks.iter().filter_map(part).collect();
    if parts.is_empty() { vec![Part::Text(if_empty)] } else { parts }
}

/// The image with the type that its bytes show, or a note in its place.
fn image<'a>(data: &'a str, target: &Target) -> Part<'a> {
    const TOO_LARGE: Part<'_> = Part::Text("(image left out: it is too large for this provider)");
    let anthropic = target.model.api == Api::AnthropicMessages;
    if !target.model.input.contains(&Modality::Image) {
        return Part::Text("(image left out: this model takes no images)");
    } else if data.len() > if anthropic { MAX_BASE64_BYTES } else { MAX_IMAGE_BYTES } {
        return TOO_LARGE;
    }
    let bytes = BASE64_STANDARD.decode(data).unwrap_or_default();
    match Format::of(&bytes).and_then(|format| Some((format.mime_type, format.sides(&bytes)?))) {
        Some((_, sides)) if anthropic && sides.width.max(sides.height) > MAX_SIDE => TOO_LARGE,
        Some((media_type, _)) => Part::Image { media_type, data },
        None => Part::Text("(image left out: it is not a whole PNG, JPEG, GIF or WebP image in base64)"),
    }
}
