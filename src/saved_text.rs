//! Long text that is left in the session's file, so that memory need not hold it too.
//!
//! The text is kept as the JSON string that the file has, which is also the form that requests and JavaScript take.

use std::{
    fmt,
    fs::File,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use serde::{Serialize, Serializer, ser::Error as _};
use serde_json::value::RawValue;

use crate::{json::write_string, sandbox::os::FileExt};

/// How much of a text is searched for, to find the places where all of it may be.
const SEARCHED_BYTES: usize = 32;
const LOST: &[u8] = br#""[This result is lost, because another program overwrote it in the session's file.]""#;
const UNREADABLE: &[u8] = br#""[This result could not be read from the session's file.]""#;

#[derive(Clone)]
pub struct SavedText {
    /// The bytes of the text itself, without JSON's escapes.
    pub size: usize,
    place: Arc<Mutex<Place>>,
}

enum Place {
    Memory(Vec<u8>),
    File { source: Arc<TextSource>, offset: u64, length: usize, checksum: u32 },
}

/// An open file that texts are left in. It can still be read after it is removed, or another takes its name.
pub struct TextSource {
    file: Arc<File>,
    is_overwritten: AtomicBool,
    read_error: Mutex<Option<io::Error>>,
}

impl TextSource {
    pub fn new(file: Arc<File>) -> Arc<Self> {
        Arc::new(Self { file, is_overwritten: false.into(), read_error: Mutex::default() })
    }

    /// Whether a text was found to be no longer where it was left.
    pub fn is_overwritten(&self) -> bool {
        self.is_overwritten.load(Ordering::Relaxed)
    }

    /// Why the system failed to read a text, if it did since the last call. It may succeed the next time.
    pub fn take_read_error(&self) -> Option<io::Error> {
        self.read_error.lock().take()
    }

    /// Fills `json`, or gives the note that takes its place.
    fn read(&self, json: &mut [u8], offset: u64, checksum: u32) -> Result<(), &'static [u8]> {
        match self.file.read_exact_at(json, offset) {
            Ok(()) if crc32fast::hash(json) == checksum => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                *self.read_error.lock() = Some(error);
                Err(UNREADABLE)
            }
            _ => {
                self.is_overwritten.store(true, Ordering::Relaxed);
                Err(LOST)
            }
        }
    }
}

impl SavedText {
    pub fn new(text: &str) -> Self {
        let mut json = Vec::new();
        write_string(&mut json, text);
        Self { size: text.len(), place: Arc::new(Mutex::new(Place::Memory(json))) }
    }

    /// Frees the text's memory if it is among `lines`, which `source` has at `start`. Returns whether it was.
    pub fn leave_in(&self, source: &Arc<TextSource>, start: u64, lines: &[u8]) -> bool {
        let mut place = self.place.lock();
        let Place::Memory(json) = &*place else { return true };
        let head = &json[..json.len().min(SEARCHED_BYTES)];
        let Some(at) = memchr::memmem::find_iter(lines, head).find(|at| lines[*at..].starts_with(json)) else {
            return false;
        };
        let (length, checksum) = (json.len(), crc32fast::hash(json));
        *place = Place::File { source: source.clone(), offset: start + at as u64, length, checksum };
        true
    }

    /// Brings the text back into memory for its other holders, so that it no longer keeps its file open.
    pub fn load(self) {
        if Arc::strong_count(&self.place) == 1 {
            return;
        }
        let json = self.json();
        if json != UNREADABLE {
            *self.place.lock() = Place::Memory(json);
        }
    }

    /// Appends the text to `out` as a JSON string. If it can't be read, a note takes its place.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match &*self.place.lock() {
            Place::Memory(json) => out.extend_from_slice(json),
            Place::File { source, offset, length, checksum } => {
                let start = out.len();
                out.resize(start + length, 0);
                if let Err(note) = source.read(&mut out[start..], *offset, *checksum) {
                    out.splice(start.., note.iter().copied());
                }
            }
        }
    }

    fn json(&self) -> Vec<u8> {
        let mut json = Vec::new();
        self.write_json(&mut json);
        json
    }

    pub fn text(&self) -> String {
        serde_json::from_slice(&self.json()).unwrap_or_default()
    }
}

impl Serialize for SavedText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = String::from_utf8(self.json()).map_err(S::Error::custom)?;
        // SAFETY: it is the one JSON string that `new` made, or a note. Checking that would take longer than reading it.
        #[allow(unsafe_code)]
        unsafe { RawValue::from_string_unchecked(json) }.serialize(serializer)
    }
}

impl PartialEq for SavedText {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.place, &other.place) || self.json() == other.json()
    }
}

impl fmt::Debug for SavedText {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::json::to_string;

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]
        #[test]
        fn text_is_the_same_wherever_it_is(text in "([\\x00-\\x7f]|é|😀){0,200}", start in 0..100u64) {
            // The first string begins like the text, and is not it.
            let lines = to_string(&[format!("{text}."), text.clone()]);
            let file = Arc::new(tempfile::tempfile().unwrap());
            file.write_all_at(lines.as_bytes(), start).unwrap();
            let (saved, source) = (SavedText::new(&text), TextSource::new(file.clone()));
            assert!(!saved.leave_in(&source, start, &lines.as_bytes()[..1]));
            assert!(saved.leave_in(&source, start, lines.as_bytes()));
            assert_eq!((saved.text(), to_string(&saved)), (text.clone(), to_string(&text)));
            saved.clone().load();
            file.set_len(0).unwrap();
            assert_eq!((saved.text(), source.is_overwritten()), (text, false));
        }
    }

    #[test]
    fn a_failed_read_is_no_overwrite() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let (saved, write_only) = (SavedText::new("text"), TextSource::new(File::create(&path).unwrap().into()));
        assert!(saved.leave_in(&write_only, 0, br#""text""#));
        assert!(saved.text().contains("could not be read"));
        assert!(write_only.take_read_error().is_some() && !write_only.is_overwritten());
        assert!(write_only.take_read_error().is_none());
        saved.clone().load();
        assert!(matches!(*saved.place.lock(), Place::File { .. }));
    }
}
