//! Keeps the start and the end of a text that comes in pieces. If it is too long for a result, all of it is saved to a
//! file that the model can read.

use std::{
    borrow::Cow,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result},
    secret::Masker,
    shell::Shell,
    tool::limit::{self, MAX_BYTES, MAX_LINES},
};

/// The most of one text that is saved.
pub const MAX_SAVED_BYTES: usize = 32 << 20;

/// How much a session keeps of the texts that it saved earlier. The oldest goes first.
const MAX_EARLIER_BYTES: u64 = 96 << 20;

const PREFIX: &str = "loop-output-";

/// The size of an excerpt. It leaves room in the result for the notes that follow.
const LINES: usize = MAX_LINES - 40;
const BYTES: usize = MAX_BYTES - 4096;

#[derive(Default)]
pub struct Excerpt {
    /// All of the text until it is too long, and after that at least its last `BYTES`.
    kept: String,
    bytes: usize,
    line_ends: usize,
    overflow: Option<Overflow>,
}

struct Overflow {
    start: String,
    /// `None` if the model has no tool that could read a file.
    saved: Option<Result<SavedFile>>,
}

struct SavedFile {
    file: File,
    path: PathBuf,
    written: usize,
}

impl Excerpt {
    /// Adds `text`. What doesn't fit is saved in the private folder of `shell`, if that is given.
    pub fn push(&mut self, text: &str, shell: Option<&Shell>) {
        self.kept += text;
        self.bytes += text.len();
        self.line_ends += memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let unsaved = if self.overflow.is_some() { text } else { &self.kept };
        if self.bytes > BYTES || self.line_ends > LINES {
            let overflow = self.overflow.get_or_insert_with(|| Overflow {
                start: limit::head(&self.kept, LINES / 2, BYTES / 2).into(),
                saved: shell.map(SavedFile::create),
            });
            overflow.saved.iter_mut().for_each(|saved| SavedFile::append(saved, unsaved));
        }
        if self.kept.len() > 4 * BYTES {
            self.kept = self.kept.split_off(self.kept.floor_char_boundary(self.kept.len() - BYTES));
        }
    }

    /// The text or, if it is too long, its two ends and a note on where the rest is.
    pub fn finish(self) -> (String, Option<String>) {
        let Some(Overflow { start, saved }) = self.overflow else { return (self.kept, None) };
        let end = limit::tail(&self.kept, LINES / 2, BYTES / 2);
        let line_ends = |text: &str| text.matches('\n').count();
        let (first, last) = (line_ends(&start) + 1, self.line_ends - line_ends(end));
        let (left_out, gap) = (self.bytes - start.len() - end.len(), if start.ends_with('\n') { "" } else { "\n" });
        let lines = if last > first { format!("lines {first}-{last}") } else { format!("line {first}") };
        let rest = match saved {
            None => "Ask for less at a time to get the rest.".into(),
            Some(Err(error)) => format!("The rest is lost. {}.", error.message.trim_end_matches('.')),
            Some(Ok(SavedFile { path, .. })) if !path.exists() => "The rest made way for newer output.".into(),
            Some(Ok(SavedFile { path, written, .. })) => {
                let part =
                    if written == self.bytes { "All of it is".into() } else { format!("The first {written} are") };
                format!("{part} in {} to search, or to read from offset={first}.", path.display())
            }
        };
        let note = format!("Truncated: showing the start and the end of {} bytes. {rest}", self.bytes);
        (format!("{start}{gap}[Left out: {left_out} bytes, in {lines}.]\n{end}"), Some(note))
    }
}

/// Whether `line` may be the note that says where a text is saved.
pub fn names_saved_file(line: &str) -> bool {
    line.starts_with('[') && line.contains(PREFIX)
}

/// `text` without those notes, whose path is new each time.
pub fn without_saved_files(text: &str) -> Cow<'_, str> {
    if !text.contains(PREFIX) {
        return text.into();
    }
    text.split_inclusive('\n').filter(|line| !names_saved_file(line)).collect()
}

impl SavedFile {
    fn create(shell: &Shell) -> Result<Self> {
        let folder = &shell.temp_folder()?.output;
        make_room(folder);
        let created = tempfile::Builder::new().prefix(PREFIX).suffix(".log").tempfile_in(folder);
        let kept = created.and_then(|file| Ok(file.keep()?));
        let (file, path) = kept.map_err(|error| Error::io("write to", folder, &error))?;
        Ok(Self { file, path, written: 0 })
    }

    fn append(outcome: &mut Result<Self>, text: &str) {
        let Ok(saved) = outcome else { return };
        if saved.written < MAX_SAVED_BYTES {
            let text = &text[..text.ceil_char_boundary(MAX_SAVED_BYTES - saved.written)];
            saved.written += text.len();
            if let Err(error) = saved.file.write_all(text.as_bytes()) {
                _ = fs::remove_file(&saved.path);
                *outcome = Err(Error::io("write", &saved.path, &error));
            }
        }
    }
}

/// Masks the saved files that `notes` name. One that can't be masked is removed.
pub fn mask_saved(notes: &str, shell: &Shell, masker: &Masker) -> Result<()> {
    let saved = saved_files(&shell.temp_folder()?.output).map(|entry| entry.path());
    for path in saved.filter(|path| notes.contains(&*path.to_string_lossy())) {
        if fs::read(&path).and_then(|bytes| fs::write(&path, masker.mask_bytes(&bytes))).is_err() {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

fn saved_files(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

fn make_room(folder: &Path) {
    let mut files: Vec<_> =
        saved_files(folder).filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(found, _)| std::cmp::Reverse(found.modified().ok()));
    let mut total = 0;
    for (found, path) in files {
        total += found.len();
        if total > MAX_EARLIER_BYTES {
            _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]
        #[test]
        fn keeps_both_ends_within_the_limits(pieces in prop::collection::vec(("[a\né😀]{1,9}", 0..4000usize), 0..9)) {
            let pieces: Vec<_> = pieces.iter().map(|(piece, times)| piece.repeat(*times)).collect();
            let (mut excerpt, whole) = (Excerpt::default(), pieces.concat());
            pieces.iter().for_each(|piece| excerpt.push(piece, None));
            let (text, note) = excerpt.finish();
            prop_assert!(limit::fits(&text) && note.is_some() == (text != whole));
            if let Some((start, rest)) = text.split_once("\n[Left out: ") {
                let (end, left_out) = (rest.split_once("]\n").unwrap().1, rest.split_once(' ').unwrap().0);
                prop_assert!(whole.starts_with(start) && whole.ends_with(end));
                prop_assert!(whole.len() - start.len() - end.len() - left_out.parse::<usize>().unwrap() <= 1);
            }
        }
    }
}
