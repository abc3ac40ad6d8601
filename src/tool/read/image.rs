//! Images. One that a provider refuses would fail every later request of the session, so only a whole image, of a
//! kind and size that all of them take, becomes an image block.

use std::io::{self, Read};

use base64::{Engine, engine::general_purpose::STANDARD};
use imagesize::ImageType;
use memchr::memmem;

use crate::{event::ToolOutput, message::Block};

/// Five MiB once it is in base64. This and the side are Anthropic's limits, the lowest.
const MAX_BYTES: u64 = (5 << 20) / 4 * 3;
const MAX_SIDE: usize = 8000;

/// Reads a binary file of `size` bytes, of which `start` is already read.
pub fn read(start: &[u8], rest: impl Read, size: u64) -> io::Result<ToolOutput> {
    let (mime_type, is_whole): (_, fn(&[u8]) -> bool) = match imagesize::image_type(start) {
        Ok(ImageType::Png) => ("image/png", |bytes| memmem::rfind(bytes, b"IEND").is_some()),
        Ok(ImageType::Jpeg) => ("image/jpeg", jpeg_is_whole),
        Ok(ImageType::Gif) => ("image/gif", |bytes| bytes.ends_with(b"\0;")),
        Ok(ImageType::Webp) => (
            "image/webp",
            |bytes| matches!(*bytes, [_, _, _, _, a, b, c, d, ..] if u32::from_le_bytes([a, b, c, d]) as usize <= bytes.len() - 8),
        ),
        _ => {
            return Err(io::Error::other(format!(
                "it is binary ({size} bytes): not UTF-8, UTF-16 with a byte-order mark, PNG, JPEG, GIF or WebP"
            )));
        }
    };
    let too_large = |what: String| io::Error::other(format!("the image {what}. Make a smaller copy and read that"));
    if size > MAX_BYTES {
        return Err(too_large(format!("has {size} bytes, over the limit of {MAX_BYTES}")));
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    start.chain(rest).take(MAX_BYTES).read_to_end(&mut bytes)?;
    let sides = imagesize::blob_size(&bytes).ok().filter(|sides| sides.width.min(sides.height) > 0 && is_whole(&bytes));
    let sides = sides.ok_or_else(|| io::Error::other("the image is damaged or cut short"))?;
    let pixels = format!("{}x{}", sides.width, sides.height);
    if sides.width.max(sides.height) > MAX_SIDE {
        return Err(too_large(format!("is {pixels}, over the limit of {MAX_SIDE} pixels a side")));
    }
    let image = Block::Image { data: STANDARD.encode(bytes), mime_type: mime_type.into() };
    Ok(ToolOutput { content: vec![Block::text(format!("[{mime_type}, {pixels}]")), image], is_error: false })
}

/// Whether an end marker follows the image's own scan. The segments before that are skipped by their lengths, since
/// one may hold a thumbnail with markers of its own.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    let mut at = 2;
    loop {
        match bytes.get(at..) {
            Some([0xff, 0xda, scan @ ..]) => return memmem::find(scan, b"\xff\xd9").is_some(),
            Some([0xff, 0xff, ..]) => at += 1,
            Some(&[0xff, _, high, low, ..]) => at += 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => return false,
        }
    }
}
