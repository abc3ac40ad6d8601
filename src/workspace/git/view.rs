//! What a command may read of the repository around its workspace.
//!
//! A package of a monorepo needs its siblings and the files at the top. A tenant's folder inside a deployed app must
//! see neither the app's secrets nor the other tenants. So a repository is opened only if it tracks files in the
//! workspace, and even then its untracked folders and ignored files stay closed, apart from installed dependencies.
//!
//! The view names what is open, not what is closed. A folder with nothing closed in it is named whole.

use std::{
    cell::LazyCell,
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    Repository,
    index::{Index, Tracked},
    packages, probe,
};
use crate::{
    env::Env,
    error::Result,
    sandbox::{Stamp, Stamps},
    text::read_user_file,
    workspace::{Ignores, home::homes, real_path},
};

/// The latest views of all sessions, since making one reads the index and lists every tracked folder.
static RECENT: Mutex<VecDeque<Arc<View>>> = Mutex::new(VecDeque::new());
const MAX_RECENT: usize = 16;

/// The repository, the workspace and the content of the user's own ignore file.
type Key = (Repository, PathBuf, Vec<u8>);

pub struct View {
    /// Files, and folders with all that is in them. It is empty if the repository stays closed.
    pub readable: Vec<PathBuf>,
    /// The folders that hold something closed, or the workspace. They can be listed.
    pub listable: Vec<PathBuf>,
    key: Key,
    /// The files and folders that the view was worked out from.
    stamps: Stamps,
}

/// A view is made anew when a file in it is replaced, so two with the same paths still differ.
impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl View {
    /// The present view from `workspace`, which lies under the root of `repository`. It is the session's `previous`
    /// one if that still holds, and `None` if the repository holds the home folder or can't be read.
    pub fn of(repository: &Repository, workspace: &Path, env: &Env, previous: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        if homes(env).iter().any(|home| real_path(home).starts_with(&repository.root)) {
            return None;
        }
        // What can't be read stays closed, and the next command tries again.
        let excludes = repository.excludes_file(env).map(|file| probe::content(&file)).transpose().ok()?;
        let key = (repository.clone(), workspace.to_owned(), excludes.unwrap_or_default());
        let recent = RECENT.lock().iter().chain(previous).find(|view| view.key == key).cloned();
        match recent.filter(|view| view.stamps.are_current()) {
            Some(view) => Some(view),
            None => {
                let view = Self { key, readable: Vec::new(), listable: Vec::new(), stamps: Stamps::default() };
                let mut survey = Survey { workspace, env, view };
                survey.enclosing(repository).ok()?;
                survey.view.stamps.watch();
                let (view, mut recent) = (Arc::new(survey.view), RECENT.lock());
                recent.retain(|known| known.key != view.key);
                recent.truncate(MAX_RECENT - 1);
                recent.push_front(Arc::clone(&view));
                Some(view)
            }
        }
    }
}

/// The ignore rules of a folder, worked out only if an untracked file is met. `None` stands for "all is ignored".
type LazyIgnores<'a> = &'a dyn Fn() -> Option<Ignores>;

struct Survey<'a> {
    workspace: &'a Path,
    env: &'a Env,
    view: View,
}

impl Survey<'_> {
    fn enclosing(&mut self, repository: &Repository) -> Result<()> {
        let index = self.index(repository)?;
        let inside = self.workspace.strip_prefix(&repository.root).ok();
        if inside.and_then(|inside| index.top().under(inside)).is_none() {
            return Ok(());
        }
        if repository.ignores(self.workspace, self.env) {
            let above = self.workspace.ancestors().skip(1).take_while(|folder| folder.starts_with(&repository.root));
            above.for_each(|folder| self.stamp(&folder.join(".gitignore")));
            return Ok(());
        }
        self.view.readable.extend([&repository.git_dir, &repository.common_dir].map(PathBuf::clone));
        self.working_tree(repository, &index).map(drop)
    }

    /// Notes that the view depends on `path`. This must come before the reading of it.
    fn stamp(&mut self, path: &Path) {
        self.view.stamps.push(Stamp::new(path, true));
    }

    fn index(&mut self, repository: &Repository) -> Result<Index> {
        self.stamp(&repository.git_dir.join("index"));
        self.stamp(&repository.common_dir.join("info/exclude"));
        Index::read(repository)
    }

    fn working_tree(&mut self, repository: &Repository, index: &Index) -> Result<bool> {
        let env = self.env;
        self.folder(&repository.root, index.top(), &|| Some(repository.excludes(env)))
    }

    /// Adds what is open in the tracked folder `path`, and says whether that is all of it.
    fn folder(&mut self, path: &Path, tracked: Tracked, outer: LazyIgnores) -> Result<bool> {
        self.stamp(path);
        let listing = fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let entries = match listing {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return Ok(false),
            listing => probe::found(path, listing)?.unwrap_or_default(),
        };
        let (ignore_file, manifest) = (path.join(".gitignore"), path.join("package.json"));
        let has_ignore_file = entries.iter().any(|entry| entry.file_name() == ".gitignore");
        if has_ignore_file {
            self.stamp(&ignore_file);
        }
        let ignores = LazyCell::new(|| match outer()? {
            outer if has_ignore_file => Some(outer.with(path, &read_user_file(&ignore_file).ok()??)),
            outer => Some(outer),
        });
        let unless_ignored = |path: &Path, is_folder| (*ignores).clone().filter(|all| !all.matches(path, is_folder));
        // The folders above the workspace are opened entry by entry, so a neighbour that appears there is closed.
        let mut is_whole = !self.workspace.starts_with(path);
        let is_sibling_package = is_whole && tracked.get(Path::new("package.json")).is_some();
        if is_sibling_package {
            self.stamp(&manifest);
        }
        let built = LazyCell::new(|| if is_sibling_package { packages::entry_points(&manifest) } else { Vec::new() });

        let start = self.view.readable.len();
        for entry in &entries {
            let name = PathBuf::from(entry.file_name());
            let child = path.join(&name);
            let Some(kind) = probe::found(&child, entry.file_type())? else { continue };
            // A link is judged by where it leads.
            if kind.is_symlink() || (kind.is_dir() && child == self.workspace) {
                continue;
            }
            let own_entry = tracked.get(&name);
            let is_git = || name == Path::new(".git") && Repository::at(path).is_some();
            let is_open = if !kind.is_dir() {
                own_entry.is_some()
                    || is_git()
                    || packages::is_installed(&child)
                    || built.contains(&name)
                    || unless_ignored(&child, false).is_some()
            } else if packages::is_installed(&child) && !self.workspace.starts_with(&child) {
                true
            } else if let Some(inner) = tracked.under(&name) {
                is_whole &= self.folder(&child, inner, &|| unless_ignored(&child, true))?;
                continue;
            } else if own_entry.is_some_and(|entry| entry.mode.is_submodule()) {
                is_whole &= self.submodule(&child)?;
                continue;
            } else {
                is_git() || built.contains(&name)
            };
            is_whole &= is_open;
            self.view.readable.extend(is_open.then_some(child));
        }
        if is_whole {
            self.view.readable.truncate(start);
            self.view.readable.push(path.to_owned());
        } else {
            self.view.listable.push(path.to_owned());
        }
        Ok(is_whole)
    }

    /// Like `folder`, for a submodule, using its own index. One that is not checked out tracks nothing.
    fn submodule(&mut self, path: &Path) -> Result<bool> {
        let Some(repository) = Repository::at(path) else {
            return self.folder(path, Index::default().top(), &|| None);
        };
        let index = self.index(&repository)?;
        self.working_tree(&repository, &index)
    }
}
