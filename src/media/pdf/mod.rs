//! The text of a PDF, page by page.

mod font;
mod load;
mod text;

use std::{collections::VecDeque, fmt, ops::RangeInclusive, sync::Arc};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::{
    Decoded,
    worker::{Deadline, PDFS},
};

/// The most pages, and the most text, that one extraction gives.
const MAX_PAGES: u32 = 1000;
const MAX_TEXT_BYTES: usize = 4 << 20;
/// How many extractions the process remembers. A long text is read in parts, and each part asks for the same pages.
const REMEMBERED: usize = 4;

/// The text of some pages of a PDF. It displays with a heading over each page.
pub struct Pages {
    /// The number of pages in the whole file.
    pub total: u32,
    first: u32,
    texts: Vec<String>,
    /// Whether a limit ended it before the last page that was asked for.
    is_cut: bool,
}

/// Readers allow blank lines or a byte-order mark before the header.
pub fn is_pdf(start: &[u8]) -> bool {
    start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start().starts_with(b"%PDF-")
}

/// Extracts those of the `wanted` pages that exist, counted from 1, on a decoder's thread.
pub async fn read(bytes: Vec<u8>, wanted: RangeInclusive<u32>, cancel: &CancellationToken) -> Decoded<Arc<Pages>> {
    type Key = ([u8; 32], RangeInclusive<u32>);
    static LATEST: Mutex<VecDeque<(Key, Arc<Pages>)>> = Mutex::new(VecDeque::new());
    let work = move |deadline: &Deadline| {
        let key = (Sha256::digest(&bytes).into(), wanted.clone());
        if let Some((_, pages)) = LATEST.lock().iter().find(|(known, _)| *known == key) {
            return Ok(pages.clone());
        }
        let pages = Arc::new(extract(&bytes, wanted, deadline)?);
        let mut latest = LATEST.lock();
        latest.truncate(REMEMBERED - 1);
        latest.push_front((key, pages.clone()));
        Ok(pages)
    };
    PDFS.run(cancel, work).await
}

pub(super) fn extract(bytes: &[u8], wanted: RangeInclusive<u32>, deadline: &Deadline) -> Decoded<Pages> {
    let document = load::load(bytes, deadline)?;
    let ids = document.get_pages();
    let mut pages = Pages { total: ids.len() as u32, first: *wanted.start(), texts: Vec::new(), is_cut: false };
    let (mut reader, mut size) = (text::Reader::new(&document, deadline), 0);
    for (_, &id) in ids.range(wanted) {
        if pages.texts.len() == MAX_PAGES as usize || size >= MAX_TEXT_BYTES {
            pages.is_cut = true;
            break;
        }
        let text = match reader.page(id) {
            Ok(text) if text.is_empty() => "[This page has no text. It may be blank or a scan.]".into(),
            Ok(text) => text,
            Err(why) => deadline.check().map(|()| format!("[This page can't be read: {why}.]"))?,
        };
        size += text.len();
        pages.texts.push(text);
    }
    Ok(pages)
}

impl fmt::Display for Pages {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (text, number) in self.texts.iter().zip(self.first..) {
            writeln!(out, "[Page {number} of {}]\n{text}", self.total)?;
        }
        if self.is_cut {
            let next = self.first as usize + self.texts.len();
            let limits = format!("{MAX_PAGES} pages or {} MiB of text", MAX_TEXT_BYTES >> 20);
            writeln!(out, "[The pages from {next} on are left out: the limit is {limits} at a time.]")?;
        }
        Ok(())
    }
}
