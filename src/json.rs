//! JSON in and out, with errors that name the field at fault.

use std::{borrow::Cow, io, path::Path};

use serde::{Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::error::{Code, Error, Result};

/// JSON is read to 127 levels, and a saved message wraps the arguments in more.
pub const MAX_ARGUMENT_DEPTH: usize = 100;
const LONG_TEXT_BYTES: usize = 256;
/// Escaping with SIMD reserves six times the text's size, which is too much for a longer one.
const MAX_SIMD_BYTES: usize = 8 << 20;

/// How many arrays and objects lie within one another in `value`.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Reads JSON that a model wrote, in whose strings line ends and tabs may stand unescaped.
pub fn parse_loosely(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|error| {
        let (mut escaped, mut is_in_string, mut follows_backslash) = (String::new(), false, false);
        for character in text.chars() {
            match character {
                '\n' | '\r' | '\t' if is_in_string && !follows_backslash => escaped.extend(character.escape_default()),
                _ => escaped.push(character),
            }
            is_in_string ^= character == '"' && !follows_backslash;
            follows_backslash = character == '\\' && !follows_backslash;
        }
        serde_json::from_str(&escaped).map_err(|_| error)
    })
}

/// Reads what a caller passed as `what`. The caller never saw this JSON, so errors give no line and column.
pub fn parse<T: DeserializeOwned>(what: &str, json: &str) -> Result<T> {
    deserialize(json).map_err(|(field, error)| {
        let position = format!(" at line {} column {}", error.line(), error.column());
        let error = error.to_string();
        let problem = match error.trim_end_matches(&position) {
            "recursion limit exceeded" => "it is nested over the limit of 127 levels.",
            problem => problem,
        };
        Error::invalid(format!("Invalid {what}: {field}{problem}"))
    })
}

/// [`parse_file`] for a file that only people write, where U+FFFD is what decoding left of another encoding.
pub fn parse_user_file<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    let Some(line) = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)) else {
        return parse_file(path, text);
    };
    let message = format!("Invalid {}: line {} is not UTF-8. Save the file as UTF-8.", path.display(), line + 1);
    Err(Error::new(Code::InvalidSettings, message))
}

/// Reads `text`, the content of the file at `path`.
pub fn parse_file<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    let invalid = |problem: String| Error::new(Code::InvalidSettings, format!("Invalid {}: {problem}", path.display()));
    deserialize(text).map_err(|(field, error)| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let hint = match line.as_bytes().get(error.column().saturating_sub(1)) {
            Some(b'/' | b'#') if error.is_syntax() => ". JSON has no comments: remove this one.",
            Some(b'`') if error.is_syntax() => ". Remove the Markdown fence around the JSON.",
            _ => "",
        };
        invalid(format!("{field}{error}{hint}")).caused_by(error)
    })
}

fn deserialize<T: DeserializeOwned>(json: &str) -> Result<T, (String, serde_json::Error)> {
    let json = mend_surrogates(json);
    let mut reader = serde_json::Deserializer::from_str(&json);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let in_field = error.inner().is_data() && error.path().iter().len() > 0;
        (if in_field { format!("{}: ", error.path()) } else { String::new() }, without_value(error.into_inner()))
    })?;
    reader.end().map_err(|error| (String::new(), error))?;
    Ok(value)
}

/// `error` without the string that it quotes as being of the wrong type. A header with a key in it can be such a string.
fn without_value(error: serde_json::Error) -> serde_json::Error {
    let message = error.to_string();
    match message.strip_prefix("invalid type: string \"").and_then(|rest| rest.rsplit_once("\", expected ")) {
        Some((_, expected)) => serde::de::Error::custom(format!("invalid type: string, expected {expected}")),
        None => error,
    }
}

/// Appends `value` to `out`.
pub fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    let start = out.len();
    // Only a path that is not Unicode can fail here, and none is accepted from JavaScript.
    if serde_json::to_writer(Appender(out), value).is_err() {
        out.truncate(start);
        out.extend_from_slice(b"null");
    }
}

/// Most of what serde_json writes is one byte of punctuation, which is cheaper to push than to copy.
struct Appender<'a>(&'a mut Vec<u8>);

impl io::Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// As [`write`], but several times as fast on long text.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    if text.len() > MAX_SIMD_BYTES { write(out, text) } else { json_escape_simd::escape_into(text, out) }
}

/// Serializes text that may be long. Escaping it with SIMD is several times as fast as serde_json's way.
pub fn long_text<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    if !(LONG_TEXT_BYTES..=MAX_SIMD_BYTES).contains(&text.len()) {
        return serializer.serialize_str(text);
    }
    // SAFETY: `escape` gives one JSON string, with its quotes. Checking that would take longer than making it.
    #[allow(unsafe_code)]
    let json = unsafe { RawValue::from_string_unchecked(json_escape_simd::escape(text)) };
    json.serialize(serializer)
}

pub fn to_string(value: &(impl Serialize + ?Sized)) -> String {
    let mut json = Vec::with_capacity(128);
    write(&mut json, value);
    String::from_utf8(json).unwrap_or_default()
}

/// The length of `value` as JSON, which is counted and not kept.
pub fn size(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(0, |()| counter.0)
}

/// `json` with each escape of half a character replaced by U+FFFD. JavaScript writes such escapes for a string
/// that was cut in the middle of a character; no Rust string and no provider takes them.
pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended = Cow::Borrowed(json);
    let mut next = 0;
    for at in memchr::memchr_iter(b'\\', json.as_bytes()) {
        if at < next {
            continue;
        }
        next = at + 2;
        match unit(at) {
            Some(0xD800..=0xDBFF) if matches!(unit(at + 6), Some(0xDC00..=0xDFFF)) => next = at + 12,
            Some(0xD800..=0xDFFF) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::message::Block;

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]
        #[test]
        fn long_text_gives_the_same_json_as_serde(text in "([\\x00-\\x7f]|é|😀|\u{2028}){0,600}") {
            let block = Block::text(text.clone());
            assert_eq!(to_string(&block), to_string(&serde_json::json!({ "type": "text", "text": text })));
            assert_eq!(serde_json::to_value(&block).unwrap()["text"], text);
        }
    }

    #[test]
    fn only_lone_surrogates_are_mended() {
        let json = r#""\ud83d\ude00 \ud83d \\ud83d \ude00\ud83d""#;
        assert_eq!(parse::<String>("text", json).unwrap(), "😀 \u{fffd} \\ud83d \u{fffd}\u{fffd}");
    }
}
