//! Text files that users write, and text that is too long to pass on.

use std::{fs, io, io::Read, path::Path};

use crate::error::{Error, Result};

/// The most that a settings, provider, instruction or skill file may hold.
pub const MAX_USER_FILE_BYTES: u64 = 1 << 20;

/// UTF-8, or the encoding that a byte-order mark names.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// The text of an open file that a user wrote.
pub fn read_user_text(file: fs::File) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(8 << 10);
    file.take(MAX_USER_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_USER_FILE_BYTES {
        return Err(io::Error::other("it is over the limit of 1 MiB"));
    }
    Ok(decode(&bytes))
}

/// The text of a file that a user wrote, or `None` if there is no such file.
pub fn read_user_file(path: &Path) -> Result<Option<String>> {
    let read = || {
        // Opening a FIFO would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        read_user_text(fs::File::open(path)?)
    };
    match read() {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::io("read", path, &error)),
    }
}

/// About `bytes` of `text`, from both its ends: a file's gist is at its start, and a command's or a request's often at
/// its end.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}
