//! Prepares images and files as they enter a session, so that a provider is sent only what it can read.

mod format;
pub mod image;
pub mod pdf;
mod worker;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use encoding_rs::UTF_8;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

pub use self::format::{Format, MAX_BASE64_BYTES, MAX_SIDE};
use self::worker::{Deadline, IMAGES, PDFS, THREADS};
use crate::{
    error::{Error, Result},
    message::Block,
};

/// The largest image or file that is decoded.
pub const MAX_BYTES: usize = 48 << 20;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A result, or the reason why there is none, worded to follow a colon: "it is damaged".
pub type Decoded<T> = std::result::Result<T, String>;

/// A block that is ready to be sent, and how it was changed if the model should know that.
type Prepared = (Block, Option<String>);

/// Resizes large images, gives each file its text, and puts a note in the place of what can't be read. `report` is
/// told of each change. Once `cancel` fires, the media that remain are left out.
pub async fn prepare(blocks: &mut Vec<Block>, cancel: &CancellationToken, report: impl Fn(&str)) {
    if !blocks.iter().any(Block::is_media) {
        return;
    }
    let start = |block: Block| async move {
        let (subject, pool) = match &block {
            Block::Image { .. } => ("image".to_owned(), &IMAGES),
            Block::File { name: Some(name), .. } => (format!("file {name:?}"), &PDFS),
            Block::File { .. } => ("file".to_owned(), &PDFS),
            _ => return (String::new(), Ok((block, None))),
        };
        (subject, pool.run(cancel, move |deadline| prepare_one(block, deadline)).await)
    };
    // On the heap, so that a turn without media doesn't carry this future.
    let mut all = stream::iter(std::mem::take(blocks)).map(start).buffered(2 * THREADS).boxed();
    while let Some((subject, prepared)) = all.next().await {
        let change = match prepared {
            Ok((block, change)) => {
                blocks.push(block);
                change
            }
            Err(why) => Some(format!("left out: {why}")),
        };
        if let Some(change) = change {
            report(&format!("One {subject} was {change}."));
            blocks.push(Block::text(format!("\n({subject} {change})")));
        }
    }
}

/// Whether `saved` is `original`, as it is or as [`prepare`] leaves it.
pub async fn is_prepared_from(saved: &[Block], original: &[Block], cancel: &CancellationToken) -> Result<bool> {
    if saved == original {
        return Ok(true);
    }
    let mut prepared = original.to_vec();
    prepare(&mut prepared, cancel, |_| ()).await;
    if cancel.is_cancelled() { Err(Error::aborted()) } else { Ok(saved == prepared) }
}

/// Decodes base64 as programs write it: wrapped in lines, without padding, or as a `data:` URL.
pub fn from_base64(data: &str) -> Option<Vec<u8>> {
    let data = data.split_once(";base64,").map_or(data, |(_, data)| data);
    BASE64.decode(data).or_else(|_| BASE64.decode(data.split_ascii_whitespace().collect::<String>())).ok()
}

/// Refuses an image or a file of `size` bytes if that is too many.
pub fn check_size(size: u64) -> Decoded<()> {
    if size > MAX_BYTES as u64 {
        return Err(format!("it has {size} bytes, over the limit of {} MiB", MAX_BYTES >> 20));
    }
    Ok(())
}

fn prepare_one(block: Block, deadline: &Deadline) -> Decoded<Prepared> {
    let (Block::Image { data, .. } | Block::File { data, .. }) = &block else { return Ok((block, None)) };
    let bytes = from_base64(data).ok_or("its data is not base64")?;
    check_size(bytes.len() as u64)?;
    let is_pdf = pdf::is_pdf(&bytes);
    match block {
        Block::File { name, text, pages, .. } if is_pdf => {
            let (text, pages) = match (text, pages) {
                (Some(text), Some(pages)) => (text, pages),
                (given, _) => {
                    let read = pdf::extract(&bytes, 1..=u32::MAX, deadline)?;
                    (given.unwrap_or_else(|| read.to_string()), read.total)
                }
            };
            let (data, mime_type) = (STANDARD.encode(bytes), "application/pdf".into());
            Ok((Block::File { data, mime_type, name, text: Some(text), pages: Some(pages) }, None))
        }
        Block::File { text: Some(_), .. } => Ok((block, None)),
        Block::File { data, mime_type, name, .. } if Format::of(&bytes).is_none() => {
            let (text, encoding, _) = UTF_8.decode(&bytes);
            if text.contains('\0') || mime_type.eq_ignore_ascii_case("application/pdf") {
                return Err(format!(
                    "its {} bytes, labelled {mime_type}, are not a PDF, an image or text",
                    bytes.len()
                ));
            }
            let change = (encoding == UTF_8 && str::from_utf8(&bytes).is_err())
                .then(|| "read as UTF-8: each \u{fffd} stands for bytes of another encoding".to_owned());
            Ok((Block::File { data, mime_type, name, text: Some(text.into_owned()), pages: None }, change))
        }
        _ => image::prepare(&bytes),
    }
}
