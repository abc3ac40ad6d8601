//! Server-sent events, cut from bytes however they arrive. An event that lies within one read is never copied.

use std::mem::take;

use super::failure::Failure;

const MAX_EVENT_BYTES: usize = 16 << 20;

pub struct Event<'a> {
    pub data: &'a [u8],
    /// Whether the server named it `error`.
    pub is_error: bool,
}

#[derive(Default)]
pub struct Sse {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    /// The event's `data` lines so far, each with a line feed.
    data: Vec<u8>,
    is_error: bool,
    /// The last line ended in CR, so a LF that comes next belongs to it.
    after_cr: bool,
    /// Lines that are no field of an event. They are the whole body, if that is JSON or HTML.
    stray: Vec<u8>,
}

impl Sse {
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        on: &mut impl FnMut(Event<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while !bytes.is_empty() {
            if take(&mut self.after_cr) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let (line, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            if self.line.len() + line.len() + self.data.len() + self.stray.len() > MAX_EVENT_BYTES {
                return Err(Failure::fatal("sent an event over the limit of 16 MiB."));
            }
            let Some((&ending, after)) = rest.split_first() else {
                self.line.extend_from_slice(line);
                break;
            };
            bytes = after;
            self.after_cr = ending == b'\r';
            if !self.line.is_empty() {
                let mut whole = take(&mut self.line);
                whole.extend_from_slice(line);
                self.take_line(&whole, on)?;
            } else if self.data.is_empty()
                && let (Some(data), Some(next)) = (line.strip_prefix(b"data: "), rest.strip_prefix(b"\n\n"))
            {
                bytes = next;
                on(Event { data, is_error: take(&mut self.is_error) })?;
            } else {
                self.take_line(line, on)?;
            }
        }
        Ok(())
    }

    /// Servers leave out the blank line after the last event.
    pub fn finish(&mut self, on: &mut impl FnMut(Event<'_>) -> Result<(), Failure>) -> Result<(), Failure> {
        let line = take(&mut self.line);
        self.take_line(&line, on)?;
        self.take_line(b"", on)
    }

    pub fn stray(&self) -> &[u8] {
        &self.stray
    }

    fn take_line(&mut self, line: &[u8], on: &mut impl FnMut(Event<'_>) -> Result<(), Failure>) -> Result<(), Failure> {
        let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line);
        if line.is_empty() {
            let (data, is_error) = (take(&mut self.data), take(&mut self.is_error));
            return data.split_last().map_or(Ok(()), |(_, data)| on(Event { data, is_error }));
        }
        let (name, value) = memchr::memchr(b':', line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
        let value = value.strip_prefix(b" ").unwrap_or(value);
        let (lines, text) = match name {
            b"data" => (&mut self.data, value),
            b"event" => {
                self.is_error = value == b"error";
                return Ok(());
            }
            b"" | b"id" | b"retry" => return Ok(()),
            // Older builds of llama.cpp report a failure in a field of this name.
            b"error" => return on(Event { data: value, is_error: true }),
            _ => (&mut self.stray, line),
        };
        lines.extend_from_slice(text);
        lines.push(b'\n');
        Ok(())
    }
}
