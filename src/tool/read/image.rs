//! Images. One that a provider refuses would fail every later request of the session, so only a whole image, of a
//! kind and size that all of them take, becomes an image block.

use std::io::{self, Read};

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{
    event::ToolOutput,
    image::{Format, MAX_BASE64_BYTES, MAX_SIDE},
    message::Block,
};

const MAX_BYTES: u64 = MAX_BASE64_BYTES as u64 / 4 * 3;

/// Reads a binary file of `size` bytes, of which `start` is already read.
pub fn read(start: &[u8], rest: impl Read, size: u64) -> io::Result<ToolOutput> {
    let Some(format) = Format::of(start) else {
        return Err(io::Error::other(format!(
            "it is binary ({size} bytes): not UTF-8, UTF-16 with a byte-order mark, PNG, JPEG, GIF or WebP"
        )));
    };
    let too_large = |what: String| io::Error::other(format!("the image {what}. Make a smaller copy and read that"));
    if size > MAX_BYTES {
        return Err(too_large(format!("has {size} bytes, over the limit of {MAX_BYTES}")));
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    start.chain(rest).take(MAX_BYTES).read_to_end(&mut bytes)?;
    let (mime_type, sides) = (format.mime_type, format.sides(&bytes));
    let sides = sides.ok_or_else(|| io::Error::other("the image is damaged or cut short"))?;
    let pixels = format!("{}x{}", sides.width, sides.height);
    if sides.width.max(sides.height) > MAX_SIDE {
        return Err(too_large(format!("is {pixels}, over the limit of {MAX_SIDE} pixels a side")));
    }
    let image = Block::Image { data: STANDARD.encode(bytes), mime_type: mime_type.into() };
    Ok(ToolOutput { content: vec![Block::text(format!("[{mime_type}, {pixels}]")), image], is_error: false })
}
