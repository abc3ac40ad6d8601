//! One page of a stream of text. What comes before the page is counted and dropped, so memory stays at one page.

use std::io::{self, BufRead, Read};

use crate::tool::limit::{self, BODY_BYTES, BODY_LINES, MAX_BYTES};

/// Lines and columns count from 1. A column is a byte of the line.
#[derive(Clone, Copy)]
pub struct Request {
    pub line: usize,
    pub column: usize,
    pub limit: usize,
}

const NOT_UTF8: &str =
    "\n[Not UTF-8: each \u{fffd} stands for bytes of another encoding. edit keeps them; write would not.]";

/// The page, and a note on how to get the next one. With `count_lines`, the note says how many lines there are.
pub fn read(mut reader: impl BufRead, request: Request, count_lines: bool) -> io::Result<String> {
    let Request { line, column, limit } = request;
    let before = skip_lines(&mut reader, line - 1)?;
    let available = reader.fill_buf()?.len();
    if available == 0 {
        return match line {
            1 => Ok("[The file is empty.]".into()),
            _ => Err(io::Error::other(format!("offset {line} is past its end; it has {before} lines"))),
        };
    }
    skip_columns(&mut reader, column - 1)?;
    let mut bytes = Vec::with_capacity(available.min(MAX_BYTES) + 1);
    // A few bytes more than fit, so that a character which the limit cuts in two is never part of the page.
    (&mut reader).take(MAX_BYTES as u64 + 4).read_to_end(&mut bytes)?;
    let bytes = match String::from_utf8(bytes) {
        Ok(text) if limit::fits(&text) && (limit == usize::MAX || limit::count_lines(&text) <= limit) => {
            return Ok(text);
        }
        Ok(text) => text.into_bytes(),
        Err(error) => error.into_bytes(),
    };

    let text = String::from_utf8_lossy(&bytes);
    let mut page = limit::head(&text, limit.min(BODY_LINES), BODY_BYTES);
    if page.len() < text.len() {
        page = page.rfind('\n').map_or(page, |end| &page[..=end]);
    }
    let used = source_length(&bytes, page.chars().count());
    let mut result = page.to_owned();
    if page.len() < text.len() && page.ends_with('\n') {
        let next = line + limit::count_lines(page);
        let total = match count_lines {
            true => format!(" of {}", before + skip_lines(&mut bytes.chain(reader), usize::MAX)?),
            false => String::new(),
        };
        result += &format!("\n[Lines {line}-{}{total}. Use offset={next} to go on.]", next - 1);
    } else if page.len() < text.len() {
        let (column, next) = (column + used, line + 1);
        result += &format!(
            "\n\n[Line {line} is too long to show whole. Use offset={line} column={column} for more of it, \
             offset={next} for the next line, or grep.]"
        );
    }
    if page.as_bytes() != &bytes[..used] {
        result += NOT_UTF8;
    }
    Ok(result)
}

/// Passes up to `count` lines, and says how many there were.
fn skip_lines(reader: &mut impl BufRead, count: usize) -> io::Result<usize> {
    let (mut passed, mut unfinished) = (0, false);
    while passed < count {
        let chunk = reader.fill_buf()?;
        let Some(&last) = chunk.last() else { return Ok(passed + usize::from(unfinished)) };
        let ends = memchr::memchr_iter(b'\n', chunk).count().min(count - passed);
        passed += ends;
        unfinished = last != b'\n';
        let end = (passed == count).then(|| memchr::memchr_iter(b'\n', chunk).nth(ends - 1)).flatten();
        let length = end.map_or(chunk.len(), |end| end + 1);
        reader.consume(length);
    }
    Ok(passed)
}

fn skip_columns(reader: &mut impl BufRead, mut count: usize) -> io::Result<()> {
    while count > 0 {
        let chunk = reader.fill_buf()?;
        let length = chunk.len().min(count);
        if length == 0 || memchr::memchr(b'\n', &chunk[..length]).is_some() {
            return Err(io::Error::other("column is past the end of the line. Leave it out"));
        }
        reader.consume(length);
        count -= length;
    }
    Ok(())
}

/// How many of `bytes` the first `characters` of their lossy text stand for.
fn source_length(bytes: &[u8], characters: usize) -> usize {
    let lengths = bytes.utf8_chunks().flat_map(|chunk| {
        chunk.valid().chars().map(char::len_utf8).chain(Some(chunk.invalid().len()).filter(|&length| length > 0))
    });
    lengths.take(characters).sum()
}
