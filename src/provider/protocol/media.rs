//! Decides which images and files of a conversation are sent, so that a request stays within its host's limits.
//!
//! When a limit is passed, the oldest media are left out until half of it is free. The start of the request then stays
//! the same for many turns, which the provider's prompt cache needs. The outcome depends only on the messages, so it is
//! the same after a restart.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::turn::{Part, is_sendable};
use super::{Limits, Target};
use crate::message::{Block, Message, UserContent};
use crate::{media::Format, provider::Modality};

/// `%PDF-` in base64, as far as that does not depend on the next byte.
const PDF_START: &str = "JVBERi";
/// The bytes of text that a token is assumed to take, at most, in a request.
const BYTES_PER_TOKEN: u64 = 5;

/// Why an image or a file is not sent as it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Omission {
    NotTaken,
    Format,
    Damaged,
    TooLarge,
    TooMany,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Image { media_type: &'static str, is_large: bool },
    Pdf { pages: usize },
    Omitted(Omission),
}

struct Item {
    /// The index of its message, and of its block in that.
    place: (usize, usize),
    /// The number of replies before it.
    turn: usize,
    timestamp: u64,
    is_image: bool,
    bytes: usize,
    /// How it could be sent if it were alone.
    form: Form,
    /// Whether it has made room for later ones.
    displaced: bool,
}

#[derive(Default)]
pub struct MediaPlan {
    items: Vec<Item>,
    /// How many messages have been scanned, and how many of those are replies.
    scanned: usize,
    replies: usize,
}

impl MediaPlan {
    /// Takes in the messages that follow those scanned before. Returns whether the media of an earlier message
    /// must now be written differently.
    pub fn extend(&mut self, messages: &[Arc<Message>], target: &Target) -> bool {
        let (known, limits) = (self.items.len(), target.limits());
        for (at, message) in messages.iter().enumerate().skip(self.scanned) {
            let blocks = match &**message {
                Message::Assistant(reply) => {
                    self.replies += usize::from(is_sendable(reply));
                    continue;
                }
                Message::ToolResult(result) => &result.content,
                Message::User(user) => match &user.content {
                    UserContent::Blocks(blocks) => blocks,
                    UserContent::Text(_) => continue,
                },
            };
            self.items.extend(blocks.iter().enumerate().filter(|(_, block)| block.is_media()).map(|(index, block)| {
                Item {
                    place: (at, index),
                    turn: self.replies,
                    timestamp: message.timestamp(),
                    is_image: matches!(block, Block::Image { .. }),
                    bytes: block.size(),
                    form: form_of(block, &limits, target),
                    displaced: false,
                }
            }));
        }
        self.scanned = messages.len();
        if self.items.len() == known {
            return false;
        }
        let before: Vec<_> = self.items.iter_mut().map(|item| std::mem::take(&mut item.displaced)).collect();
        displace(&mut self.items, &limits, media_bytes(&limits, target));
        self.items[..known].iter().zip(before).any(|(item, before)| item.displaced != before)
    }

    /// What is sent for `block`, the image or file at `place`.
    pub fn part<'a>(&self, place: (usize, usize), block: &'a Block) -> Option<Part<'a>> {
        let number = self.items.binary_search_by_key(&place, |item| item.place).ok()?;
        Some(match (self.items[number].sent_as(), block) {
            (Form::Image { media_type, .. }, Block::Image { data, .. }) => Part::Image { media_type, data },
            (Form::Pdf { .. }, Block::File { data, name, .. }) => Part::Pdf { name: name.as_deref(), number, data },
            (Form::Omitted(why), Block::File { name, text, .. }) => {
                let name = name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
                Part::text(match text.as_deref().filter(|text| !text.trim().is_empty()) {
                    Some(text) => format!("The text of the attached file{name}:\n{text}"),
                    None => format!("(file{name} left out: {}, and it has no text)", why.words(false)),
                })
            }
            (Form::Omitted(why), _) => Part::text(format!("(image left out: {})", why.words(true))),
            _ => return None,
        })
    }

    /// For each medium that is not sent as it is: whether it is an image, why, and the time of its message.
    pub fn omissions(&self) -> impl Iterator<Item = (bool, Omission, u64)> {
        self.items.iter().filter_map(|item| match item.sent_as() {
            Form::Omitted(why) => Some((item.is_image, why, item.timestamp)),
            _ => None,
        })
    }
}

impl Omission {
    pub fn words(self, is_image: bool) -> &'static str {
        match self {
            Self::NotTaken if is_image => "this model takes no images",
            Self::NotTaken => "this model takes no such files",
            Self::Format => "this provider does not take its format",
            Self::Damaged if is_image => "it is not a whole PNG, JPEG, GIF or WebP image in base64",
            Self::Damaged => "it is not a PDF in base64",
            Self::TooLarge => "it is too large for this provider",
            Self::TooMany => "the conversation has more images and files than this provider takes in one request",
        }
    }
}

impl Item {
    fn sent_as(&self) -> Form {
        if self.displaced { Form::Omitted(Omission::TooMany) } else { self.form }
    }

    fn load(&self) -> Load {
        match self.sent_as() {
            Form::Image { is_large, .. } => [1, self.bytes, 0, is_large.into()],
            Form::Pdf { pages } => [1, self.bytes, pages, 0],
            Form::Omitted(_) => Load::default(),
        }
    }
}

/// What media add to a request: their number, their bytes, the pages of PDFs, and the number of large images.
type Load = [usize; 4];
const LARGE_IMAGES: usize = 3;

/// The bytes of a request that are left for media when its text fills the context window.
fn media_bytes(limits: &Limits, target: &Target) -> usize {
    let text = usize::try_from(target.model.context_window.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX);
    limits.request_bytes - text.min(limits.request_bytes / 4)
}

fn form_of(block: &Block, limits: &Limits, target: &Target) -> Form {
    let takes = |modality| target.model.input.contains(&modality);
    let fits = |most: usize| block.size() <= most.min(media_bytes(limits, target));
    Form::Omitted(match block {
        Block::Image { .. } if !takes(Modality::Image) => Omission::NotTaken,
        Block::Image { .. } if !fits(limits.image_bytes) => Omission::TooLarge,
        Block::Image { data, .. } => {
            // The type comes from the bytes, since a provider refuses an image whose label is wrong.
            let bytes = BASE64_STANDARD.decode(data).unwrap_or_default();
            let sides = |format: Format| Some((format.mime_type, format.sides(&bytes)?));
            match Format::of(&bytes).and_then(sides).map(|(kind, sides)| (kind, sides.width.max(sides.height))) {
                None => Omission::Damaged,
                Some(("image/gif", _)) if !limits.takes_gif => Omission::Format,
                Some((_, side)) if side > limits.image_side => Omission::TooLarge,
                Some((media_type, side)) => return Form::Image { media_type, is_large: side > limits.large_side },
            }
        }
        Block::File { data, mime_type, pages, .. } if takes(Modality::Pdf) => {
            let pages = pages.map_or(1, |pages| pages as usize);
            match data.starts_with(PDF_START) {
                true if fits(limits.pdf_bytes) && pages <= limits.pdf_pages => return Form::Pdf { pages },
                true => Omission::TooLarge,
                false if mime_type.eq_ignore_ascii_case("application/pdf") => Omission::Damaged,
                false => Omission::NotTaken,
            }
        }
        _ => Omission::NotTaken,
    })
}

/// Goes through the conversation turn by turn, and marks what each turn's request had to leave out.
fn displace(items: &mut [Item], limits: &Limits, bytes: usize) {
    // For each limit, `oldest` is the first item that may still count towards it.
    let (mut total, mut oldest, mut start) = (Load::default(), [0; 3], 0);
    while let Some(first) = items.get(start) {
        let end = start + items[start..].iter().take_while(|item| item.turn == first.turn).count();
        for (is_image, most) in [(true, limits.images_per_turn), (false, limits.pdfs_per_turn)] {
            let of_kind = |item: &&mut Item| item.is_image == is_image && !matches!(item.form, Form::Omitted(_));
            items[start..end].iter_mut().rev().filter(of_kind).skip(most).for_each(|item| item.displaced = true);
        }
        for item in &items[start..end] {
            total.iter_mut().zip(item.load()).for_each(|(total, load)| *total += load);
        }
        for (measure, oldest) in oldest.iter_mut().enumerate() {
            let most = |total: &Load| {
                let images = if total[LARGE_IMAGES] > 0 { limits.images_with_large } else { usize::MAX };
                [limits.images.min(images), bytes, limits.pdf_pages][measure]
            };
            if total[measure] <= most(&total) {
                continue;
            }
            // The model has not seen this turn's own media yet, so they give way only to the whole limit.
            while *oldest < end && total[measure] > most(&total) / if *oldest < start { 2 } else { 1 } {
                let item = &mut items[*oldest];
                if item.load()[measure] > 0 {
                    total.iter_mut().zip(item.load()).for_each(|(total, load)| *total -= load);
                    item.displaced = true;
                }
                *oldest += 1;
            }
        }
        start = end;
    }
}
