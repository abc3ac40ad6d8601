//! Finds the dotenv files of a workspace. A search that is repeated lists only the folders that have changed.

use std::{
    collections::{HashMap, VecDeque},
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::is_dotenv;

/// How many names a search looks at. It takes the shallowest folders first.
const MAX_ENTRIES: usize = 5_000;
/// A folder that changes twice within one tick of its file system's clock keeps its time. The longest tick is 2 seconds.
const TICK: Duration = Duration::from_secs(3);

/// The folders that the last search looked at.
#[derive(Default)]
pub struct Search(HashMap<PathBuf, Listing>);

struct Listing {
    /// The folder's time, if any later change is sure to alter it.
    modified: Option<SystemTime>,
    /// How many names the search had left for this folder, and how many of them it took.
    budget: usize,
    entries: usize,
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Search {
    /// The dotenv files in `root` and, with `deep`, in its subfolders. It blocks.
    pub fn run(&mut self, root: &Path, deep: bool) -> Vec<PathBuf> {
        let mut earlier = std::mem::take(&mut self.0);
        let (mut folders, mut found, mut budget) = (VecDeque::from([root.to_owned()]), Vec::new(), MAX_ENTRIES);
        let settled = SystemTime::now() - TICK;
        while let Some(folder) = folders.pop_front().filter(|_| budget > 0) {
            let modified = fs::metadata(&folder).and_then(|it| it.modified()).ok().filter(|time| *time < settled);
            let known = earlier.remove(&folder).filter(|known| known.is_current(modified, budget));
            let listing = known.unwrap_or_else(|| Listing::of(&folder, modified, budget));
            budget -= listing.entries;
            found.extend_from_slice(&listing.files);
            folders.extend(listing.folders.iter().filter(|_| deep).cloned());
            self.0.insert(folder, listing);
        }
        // The usual one counts even in a folder that is too large to list.
        found.extend(Some(root.join(".env")).filter(|usual| budget == 0 && usual.exists()));
        found
    }
}

impl Listing {
    fn of(folder: &Path, modified: Option<SystemTime>, budget: usize) -> Self {
        let mut listing = Self { modified, budget, entries: 0, files: Vec::new(), folders: Vec::new() };
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(budget) {
            listing.entries += 1;
            let name = entry.file_name();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                listing.files.extend(is_dotenv(Path::new(&name)).then(|| entry.path()));
            } else if name != ".git" && name != "node_modules" {
                listing.folders.push(entry.path());
            }
        }
        listing
    }

    /// Whether listing the folder again, with `budget` names left, would give the same.
    fn is_current(&self, modified: Option<SystemTime>, budget: usize) -> bool {
        let covers_the_same = budget == self.budget || self.entries < budget.min(self.budget);
        modified.is_some() && modified == self.modified && covers_the_same
    }
}
