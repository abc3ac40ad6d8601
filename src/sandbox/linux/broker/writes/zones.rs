//! What a real path is to the keeper: not its business, closed, or writable with a role that limits how.
//!
//! The rules name the hooks and config of the repositories that exist. Git also obeys a repository that a program has
//! made, for instance once that is entered as a submodule. So in every git folder, such files are also known by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use super::super::caller::PathBuffer;
use crate::sandbox::{
    Access, Level, Outcome, Rules,
    linux::{
        files::KERNEL,
        layout::{SHARED_MEMORY, TMP},
    },
};

/// How the name of a file starts while the keeper writes it.
pub const STAGING: &str = ".loop-checked-";

/// Names are judged differently in each zone, so nothing moves from one to another, except into `Refs`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    /// A private folder of the session, where any name is allowed.
    Private,
    WorkingTree,
    GitFolder,
    /// Under `modules` or `worktrees` in a git folder, where another git folder may start at any depth.
    InnerGitFolders,
    /// `refs` and `logs` in a git folder. The names there are those of branches, tags and remotes, and any is allowed.
    Refs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    Config,
    /// The steps of a rebase, which can include commands.
    RebaseSteps,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ordinary,
    /// It must not become a link, and no folder may be moved to or from here: what is in it was judged by this name.
    Pinned,
    /// It may be anything but a folder or a link.
    OnlyFile,
    /// With a `HEAD`, git would take the folder for a repository. So only one that exists may be changed.
    Head,
    /// A `.git`, or a `*.git` at the top of a writable place, which can be a remote. It may be a folder. As a file it
    /// names one, so the keeper writes it.
    GitEntry,
    /// A worktree's `commondir`, which the keeper writes too.
    CommonDir,
    /// It can be replaced by a file whose content passes the check.
    Checked(Check),
    /// It can only be removed.
    Sealed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// It lies outside the places that the keeper writes, or in one that the program may write by itself.
    Kernel,
    /// It lies in the temp folder, which the program writes by itself.
    Temp,
    Closed,
    Writable {
        zone: Zone,
        role: Role,
        is_removable: bool,
    },
}

type Bytes = Vec<u8>;

pub struct Zones {
    /// The places that are not closed.
    open: BTreeMap<Bytes, Access>,
    /// These four sets are in lower case, since some file systems ignore case.
    closed: BTreeSet<Bytes>,
    above_closed: BTreeSet<Bytes>,
    git_folders: BTreeSet<Bytes>,
    checked: BTreeMap<Bytes, Check>,
    temp: Option<Bytes>,
    /// The private mounts that the keeper writes, because a guarded place lies under them.
    private: Vec<(&'static str, Option<Outcome>)>,
    /// Whether the index of a repository is checked, in which case its shared part must not change.
    checks_index: bool,
}

fn bytes(path: &Path) -> Bytes {
    path.as_os_str().as_bytes().to_vec()
}

fn lower(path: &Path) -> Bytes {
    path.as_os_str().as_bytes().to_ascii_lowercase()
}

/// The lengths of the absolute `path` and of each folder above it.
pub fn ends(path: &[u8]) -> impl Iterator<Item = usize> {
    let slashes = path.iter().enumerate().rev().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at.max(1));
    [path.len()].into_iter().chain(slashes)
}

fn name_of(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

impl Zones {
    pub fn new(rules: &Rules, level: Level) -> Self {
        let closed = || rules.places(Access::Frozen).chain(rules.places(Access::Hidden)).chain(rules.temp.as_deref());
        let workspace = rules.workspace.as_deref().filter(|folder| rules.access(folder) == Some(Access::Write));
        let writable = rules.places(Access::Write).chain(workspace).map(|path| (bytes(path), Access::Write));
        let readable = KERNEL.iter().map(Path::new).chain(rules.places(Access::Read));
        let configs = rules.git.configs.iter().map(|file| (lower(file), Check::Config));
        let private =
            [(SHARED_MEMORY, None)].into_iter().chain(rules.tmp.iter().map(|tmp| (TMP, Some(tmp.mounted.clone()))));
        let private = private.filter(|(folder, _)| level == Level::Namespaces && rules.writes_under(Path::new(folder)));
        Self {
            open: readable.map(|path| (bytes(path), Access::Read)).chain(writable).collect(),
            closed: closed().map(lower).collect(),
            above_closed: closed().flat_map(|path| path.ancestors().skip(1)).map(lower).collect(),
            git_folders: rules.git.folders.iter().map(|folder| lower(folder)).collect(),
            checked: configs.chain(rules.git.index.iter().map(|index| (lower(&index.file), Check::Index))).collect(),
            temp: rules.temp.as_deref().map(bytes),
            private: private.collect(),
            checks_index: rules.git.index.is_some(),
        }
    }

    /// Whether `path` is the git folder of a repository that the rules know. No program can move or replace that.
    pub fn is_known_git_folder(&self, path: &[u8]) -> bool {
        self.git_folders.iter().any(|folder| folder.eq_ignore_ascii_case(path))
    }

    pub fn is_writable_place(&self, path: &[u8]) -> bool {
        self.open.get(path) == Some(&Access::Write)
    }

    pub fn judge(&self, path: &[u8]) -> Verdict {
        let mut buffer: PathBuffer = [0; _];
        let Some(lower) = buffer.get_mut(..path.len()) else { return Verdict::Closed };
        lower.copy_from_slice(path);
        lower.make_ascii_lowercase();
        let lower = &*lower;
        let check = self.checked.get(lower).copied();
        for end in ends(path) {
            let (Some(place), Some(lower_place)) = (path.get(..end), lower.get(..end)) else { break };
            let is_private = |(folder, mounted): &(&str, Option<Outcome>)| {
                folder.as_bytes() == place && mounted.as_ref().is_none_or(Outcome::get)
            };
            if self.temp.as_deref() == Some(place) {
                return Verdict::Temp;
            } else if self.closed.contains(lower_place) && !(end == path.len() && check.is_some()) {
                return Verdict::Closed;
            } else if let Some(access) = self.open.get(place) {
                if *access != Access::Write {
                    break;
                }
                let (zone, role) = self.by_name(lower, end);
                let is_place = end == path.len();
                let must_stay = is_place || self.above_closed.contains(lower);
                // Many projects have a file called `head`.
                let is_head = (zone, role) == (Zone::WorkingTree, Role::Ordinary) && path.ends_with(b"/HEAD");
                let role = match (check, if is_head { Role::Head } else { role }) {
                    (Some(check), _) => Role::Checked(check),
                    (_, Role::Ordinary) if must_stay => Role::Pinned,
                    (_, Role::Head | Role::OnlyFile) if must_stay => Role::Sealed,
                    (_, role) => role,
                };
                return Verdict::Writable { zone, role, is_removable: !is_place && check.is_none() };
            } else if end < path.len() && self.private.iter().any(is_private) {
                return Verdict::Writable { zone: Zone::Private, role: Role::Ordinary, is_removable: true };
            }
        }
        Verdict::Kernel
    }

    /// Judges `path`, which is in lower case, by its names from the writable place of length `start` on.
    fn by_name(&self, path: &[u8], start: usize) -> (Zone, Role) {
        let steps = || ends(path).take_while(|end| *end >= start).filter_map(|end| path.get(..end));
        let is_git_folder =
            |step: &&[u8]| (step.len() > start && step.ends_with(b"/.git")) || self.git_folders.contains(*step);
        let bare = || steps().filter(|step| step.len() > start && step.ends_with(b".git")).last();
        let name = name_of(path);
        let is_top = path.len() == start + 1 + name.len();
        match steps().find(is_git_folder).or_else(bare).map(|folder| path.get(folder.len() + 1..)) {
            Some(Some(inner)) => self.in_git_folder(inner),
            Some(None) if name == b".git" || is_top => (Zone::WorkingTree, Role::GitEntry),
            Some(None) => (Zone::WorkingTree, Role::Pinned),
            // An unfinished rebase names its strategy. With a slash in that, git runs a file in such a folder.
            None if name.starts_with(b"git-merge-") && is_top => (Zone::WorkingTree, Role::OnlyFile),
            None => (Zone::WorkingTree, Role::Ordinary),
        }
    }

    fn in_git_folder(&self, inner: &[u8]) -> (Zone, Role) {
        let parts = || inner.split(|&byte| byte == b'/');
        let is_nested = matches!(parts().next(), Some(b"modules" | b"worktrees"));
        let (name, is_top) = (name_of(inner), parts().count() == 1);
        // A worktree's folder is named after its working tree, which the user may call anything.
        let in_worktree = inner.starts_with(b"worktrees/");
        let own_parts = || parts().skip(if in_worktree { 2 } else { 0 });
        match own_parts().next() {
            None => return (Zone::InnerGitFolders, Role::Pinned),
            Some(b"refs" | b"logs") => return (Zone::Refs, Role::Ordinary),
            Some(_) => {}
        }
        let in_hooks = own_parts().zip(own_parts().skip(1)).any(|(folder, _)| folder == b"hooks")
            && (is_nested || inner.starts_with(b"hooks/"));
        let role = match name {
            _ if in_hooks && !name.ends_with(b".sample") => Role::Sealed,
            _ if name.starts_with(STAGING.as_bytes()) => Role::Sealed,
            _ if name.starts_with(b"sharedindex.") && self.checks_index => Role::Sealed,
            b"alternates" | b"http-alternates" => Role::Sealed,
            b"git-rebase-todo" => Role::Checked(Check::RebaseSteps),
            b"modules" | b"worktrees" if is_top => Role::Pinned,
            _ if !is_top && !is_nested => Role::Ordinary,
            b"hooks" => Role::Pinned,
            b"config" | b"config.worktree" => Role::Checked(Check::Config),
            b"commondir" if in_worktree && own_parts().count() == 1 => Role::CommonDir,
            b"commondir" => Role::Sealed,
            _ => Role::Ordinary,
        };
        (if is_nested { Zone::InnerGitFolders } else { Zone::GitFolder }, role)
    }
}
