//! `read`: a page of a text file, a PDF or a notebook, or an image. Only a notebook is known by its name; for the
//! rest, the bytes decide.

pub mod image;
pub mod notebook;
mod page;
mod pdf;

use std::io::{self, BufRead, BufReader, Read as _};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytes;
use serde::Deserialize;
use serde_json::json;

use self::page::Request;
use super::{
    Arguments, Effects, Plan, Tool, ToolContext,
    file::{self, Interruptible, seen},
    spec, typed,
};
use crate::{
    error::{Error, Result},
    event::ToolOutput,
    media,
    message::ToolSpec,
    message::text_of,
    secret::MaskedReader,
    tool::limit::BODY_LINES,
    workspace::Opened,
};

const CHUNK_BYTES: usize = 64 * 1024;
/// A NUL this near the start makes a file binary, as it does for git.
const SNIFF_BYTES: usize = 8000;
/// The lines of a larger file are not counted, since a page would cost as much as the whole.
const MAX_COUNTED_BYTES: u64 = 8 << 20;
const DATA_NOT_SHOWN: &str = "\n[Embedded data is not shown. edit keeps it; write would not.]";

pub struct Read;

#[derive(Deserialize)]
struct Input {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
    column: Option<usize>,
    pages: Option<String>,
}

impl Tool for Read {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "path": { "type": "string" },
            "offset": { "type": "integer", "description": "First line, from 1" },
            "limit": { "type": "integer", "description": "Most lines" },
            "column": { "type": "integer", "description": "To go on in a cut line" },
            "pages": { "type": "string", "description": "Of a PDF: 3-5" },
        });
        spec("read", "Read text (up to 2000 lines or 50 KB a call), a PDF or an image.", properties, &["path"])
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { path, offset, limit, column, pages } = typed(arguments)?;
        // Models that fill in every argument send 0 for those that they don't need.
        let (line, column) = (offset.unwrap_or(1).max(1), column.unwrap_or(1).max(1));
        let request = Request { line, column, limit: limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX) };
        file::inspect(context, &path, move |opened, context| {
            let read = || {
                // Taken first, so that a change during the reading counts as unseen.
                let version = opened.metadata.is_file().then(|| seen::version(&opened.file)).transpose()?;
                let output = read(&opened, request, pages.as_deref(), context)?;
                // A part of a file that has changed may not show the change.
                let is_cut = request.limit < BODY_LINES && text_of(&output.content).ends_with("to go on.]");
                let is_part = request.line > 1 || request.column > 1 || is_cut;
                let version = version.filter(|_| !is_part || seen::last(context, &opened.path).is_none());
                version.into_iter().for_each(|version| seen::record(context, &opened.path, version));
                Ok(output)
            };
            read().map_err(|error| Error::io("read", &opened.path, &error))
        })
        .await
    }
}

fn read(opened: &Opened, request: Request, pages: Option<&str>, context: &ToolContext) -> io::Result<ToolOutput> {
    if opened.metadata.is_dir() {
        return Err(io::Error::other("it is a folder. List it instead"));
    }
    let size = opened.metadata.len();
    let mut file = Interruptible(&opened.file, &context.cancel);
    // The kernel's own files claim to be empty.
    let mut start = vec![0; if size == 0 { SNIFF_BYTES } else { (size + 1).min(CHUNK_BYTES as u64) as usize }];
    let length = file.read(&mut start)?;
    start.truncate(length);
    let whole = length as u64 == size && length < CHUNK_BYTES;
    let rest = file.take(if whole { 0 } else { u64::MAX });

    let page = |text: &mut dyn BufRead, count_lines| {
        page::read(MaskedReader::new(text, context.secrets.masker()), request, count_lines)
    };
    if media::pdf::is_pdf(&start) {
        let text = pdf::text(read_whole(start.chain(rest), size)?, pages, &context.cancel)?;
        return page(&mut text.as_bytes(), true).map(ToolOutput::text);
    }
    let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((UTF_8, 0));
    let mut text: Box<dyn BufRead> = if encoding != UTF_8 {
        Box::new(BufReader::new(DecodeReaderBytes::new(start.chain(rest))))
    } else if memchr::memchr(0, &start[..length.min(SNIFF_BYTES)]).is_some() {
        return image::read(&start, rest, size);
    } else if whole {
        Box::new(&start[mark..])
    } else {
        Box::new(start[mark..].chain(BufReader::with_capacity(CHUNK_BYTES, rest)))
    };
    let is_notebook = opened.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ipynb"));
    if is_notebook && media::check_size(size).is_ok() {
        let bytes = read_whole(text, size)?;
        let shown = match str::from_utf8(&bytes).ok().and_then(notebook::without_data) {
            Some(shown) => page(&mut shown.as_bytes(), true)? + DATA_NOT_SHOWN,
            None => page(&mut &bytes[..], true)?,
        };
        return Ok(ToolOutput::text(shown));
    }
    page(&mut text, size <= MAX_COUNTED_BYTES).map(ToolOutput::text)
}

/// Reads a file of `size` bytes that can only be decoded as a whole.
fn read_whole(file: impl io::Read, size: u64) -> io::Result<Vec<u8>> {
    media::check_size(size).map_err(io::Error::other)?;
    let mut bytes = Vec::with_capacity(size as usize + 1);
    // The file may have grown.
    file.take(media::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    media::check_size(bytes.len() as u64).map_err(io::Error::other)?;
    Ok(bytes)
}
