//! Keeps secrets out of what tools report, and so out of the session and of requests.
//!
//! The secrets are the providers' keys and the secret values of dotenv files, which any search may pass through. Masking
//! stops that accident. It doesn't stop a model that sets out to read a file in another form.

pub mod dotenv;
mod mask;
mod search;

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;

use self::search::Search;
pub use self::{
    dotenv::{dotenv_variables, is_dotenv},
    mask::{MaskedReader, Masker, StreamMasker},
};
use crate::text::read_user_file;

/// The secrets that one session knows of. It never forgets one, since a copy of an old value may lie anywhere.
pub struct Secrets(Option<Mutex<Known>>);

#[derive(Default)]
struct Known {
    masker: Arc<Masker>,
    /// The dotenv files and the workspace folder, each as it was when it was last read.
    versions: HashMap<PathBuf, Option<Version>>,
    /// For each workspace in which a call may have made files, what the last search saw.
    searches: HashMap<PathBuf, Search>,
}

type Version = (u64, SystemTime);

impl Secrets {
    pub fn new() -> Self {
        Self(Some(Mutex::default()))
    }

    /// Masks nothing. It is for results that go to the host's own code, and not to a model.
    pub fn disabled() -> Self {
        Self(None)
    }

    pub fn masker(&self) -> Arc<Masker> {
        self.0.as_ref().map(|known| known.lock().masker.clone()).unwrap_or_default()
    }

    pub fn add_keys(&self, keys: &[String]) {
        self.add(keys.iter().filter_map(|key| mask::Pattern::of_key(key)));
    }

    /// Learns the secrets of the dotenv file at `path`, unless it is unchanged since the last time. It may block.
    pub fn add_file(&self, path: &Path) {
        if self.note_version(path) {
            let read = |path: &Path| read_user_file(path).ok().flatten().unwrap_or_default();
            let examples: Vec<_> = dotenv::examples_beside(path).map(|example| read(&example)).collect();
            let patterns = dotenv::patterns(&read(path), &examples);
            let is_utf16 = !patterns.is_empty() && fs::read(path).is_ok_and(|bytes| bytes.contains(&0));
            self.add(patterns.iter().filter(|_| is_utf16).filter_map(mask::Pattern::in_utf16));
            self.add(patterns);
        }
    }

    /// Whether a dotenv file, or the list of names in the workspace folder, has changed since it was read.
    pub fn is_stale(&self) -> bool {
        self.0.iter().any(|known| known.lock().versions.iter().any(|(path, known)| version(path) != *known))
    }

    /// Reads the known files again, and looks for new ones in the folder `root`: with `deep`, in its subfolders too.
    /// `may_read` keeps a link from leading to someone else's file. It may block.
    pub fn refresh(&self, root: &Path, deep: bool, may_read: impl Fn(&Path) -> bool) {
        let Some(known) = &self.0 else { return };
        self.note_version(root);
        let mut files: Vec<_> = known.lock().versions.keys().filter(|path| *path != root).cloned().collect();
        files.extend(Search::default().run(root, deep));
        self.add_files(files, may_read);
    }

    /// Learns the secrets of the dotenv files in `folder` and its subfolders that `may_read` accepts. It remembers the
    /// folders, so that it is quick enough to follow each command. It may block.
    pub fn add_folder(&self, folder: &Path, may_read: impl Fn(&Path) -> bool) {
        let Some(known) = &self.0 else { return };
        let mut search = known.lock().searches.remove(folder).unwrap_or_default();
        self.add_files(search.run(folder, true), may_read);
        known.lock().searches.insert(folder.into(), search);
    }

    /// Learns the secrets of those of the dotenv `files` that are new or changed, and that `may_read` accepts.
    pub fn add_files(&self, files: impl IntoIterator<Item = PathBuf>, may_read: impl Fn(&Path) -> bool) {
        let Some(known) = &self.0 else { return };
        for file in files {
            let last = known.lock().versions.get(&file).copied();
            if last != Some(version(&file)) {
                if may_read(&file) { self.add_file(&file) } else { _ = known.lock().versions.remove(&file) }
            }
        }
    }

    /// Says whether `path` is new, or has changed.
    fn note_version(&self, path: &Path) -> bool {
        let now = version(path);
        self.0.iter().any(|known| known.lock().versions.insert(path.into(), now) != Some(now))
    }

    fn add(&self, patterns: impl IntoIterator<Item = mask::Pattern>) {
        let Some(known) = &self.0 else { return };
        let masker = &mut known.lock().masker;
        if let Some(larger) = masker.with(patterns) {
            *masker = Arc::new(larger);
        }
    }
}

fn version(path: &Path) -> Option<Version> {
    fs::metadata(path).and_then(|found| Ok((found.len(), found.modified()?))).ok()
}
