//! Plans the sandbox's mounts, which `mounts` then makes.
//!
//! The program sees the host's file tree mounted read-only, which also stops changes of mode and times. Writable
//! places are mounted back over it, frozen ones over those, and hidden ones are covered by something empty.
//!
//! What Landlock allows on a folder also holds for all that is mounted below it. So under the private `/tmp` the mounts
//! alone decide: it gets only the places that the program may reach, each in a tree of empty folders.

use std::{
    collections::BTreeMap,
    ffi::CString,
    fs,
    mem::ManuallyDrop,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use super::sys::c_path;
use crate::sandbox::{Access, Outcome, Overlay, Rules, os};

pub const TMP: &str = "/tmp";
pub const SHARED_MEMORY: &str = "/dev/shm";

/// The most entries of one folder under `/tmp` that get a placeholder.
const MAX_PLACEHOLDERS: usize = 64;

pub enum Kind {
    Writable,
    ReadOnly,
    HiddenFile,
    HiddenFolder,
    SharedMemory,
    /// This file, read-only.
    StandIn(CString),
    /// This folder, writable.
    Tmp(CString, Outcome),
    /// An overlay with these options.
    Overlay {
        options: CString,
        mounted: Outcome,
        _work: WorkFolder,
    },
}

/// The kernel's own folder for one overlay. It is removed with the plan, which outlives the keeper.
pub struct WorkFolder(PathBuf);

impl Drop for WorkFolder {
    fn drop(&mut self) {
        os::remove_tree(&self.0);
    }
}

/// Something to create in a folder that a mount has left empty.
pub enum Entry {
    /// A folder that can only be passed through.
    Passage,
    ClosedFolder,
    ClosedFile,
    Link(CString),
}

pub struct Mount {
    pub path: CString,
    pub kind: Kind,
    /// What must be created to reach `path`.
    pub way: Vec<(CString, Entry)>,
    /// The tree to mount at `path`, copied before anything is hidden. It is a number in the keeper's table, which the
    /// host must not close when it drops the plan of a keeper that failed.
    pub tree: Option<ManuallyDrop<OwnedFd>>,
}

pub struct Layout {
    /// Ordered so that a folder comes before its content.
    pub mounts: Vec<Mount>,
    /// Stand for what lies beside the workspace and the home folder under `/tmp`, so that a program meets the same
    /// links and refusals there as anywhere else.
    pub placeholders: Vec<(CString, Entry)>,
    pub root_is_writable: bool,
    /// Whether any of the host's folders, which may hold its sockets, are mounted under the private `/tmp`.
    pub shares_tmp: bool,
}

type Kinds<'a> = BTreeMap<&'a Path, Kind>;

impl Layout {
    /// `keeper_writes` says whether the keeper guards files by name. If not, mounts must do that alone.
    pub fn new(rules: &Rules, keeper_writes: bool) -> Self {
        // A mount keeps a folder from being renamed, but also keeps files from being moved or linked into it.
        let is_in_temp = |folder: &Path| rules.temp.as_ref().is_some_and(|temp| folder.starts_with(temp));
        let pinned = rules.pinned().filter(|folder| !keeper_writes || is_in_temp(folder));
        let mut kinds: Kinds = pinned.map(|folder| (folder, Kind::Writable)).collect();
        let shared_memory = Path::new(SHARED_MEMORY);
        if is_folder(shared_memory) {
            kinds.insert(shared_memory, Kind::SharedMemory);
        }
        let tmp = rules.tmp.as_ref().filter(|tmp| can_replace_tmp(rules, &tmp.folder));
        for (path, access) in &rules.places {
            let covered = rules.access_around(path) == Some(Access::Hidden)
                || path.starts_with(shared_memory)
                || (tmp.is_some() && path.starts_with(TMP));
            let kind = match access {
                Access::Read if !covered => continue,
                Access::Frozen if keeper_writes && rules.git.is_checked(path) => continue,
                Access::Read | Access::Frozen => Kind::ReadOnly,
                Access::Write => Kind::Writable,
                Access::Hidden if rules.is_transient(path) => continue,
                Access::Hidden if is_folder(path) => Kind::HiddenFolder,
                Access::Hidden => Kind::HiddenFile,
            };
            if path.symlink_metadata().is_ok() {
                kinds.insert(path, kind);
            }
        }
        if !keeper_writes {
            // Only what exists can be covered, so the folder that would hold a missing file is closed whole.
            let missing = rules.places(Access::Frozen).filter(|path| path.symlink_metadata().is_err());
            let folders = missing.filter_map(|path| path.ancestors().find(|folder| is_folder(folder)));
            kinds.extend(folders.map(|folder| (folder, Kind::ReadOnly)));
        }
        for stand_in in &rules.stand_ins {
            kinds.insert(&stand_in.file, Kind::StandIn(c_path(&stand_in.substitute)));
        }
        kinds.extend(rules.overlays.iter().filter_map(|it| Some((it.folder.as_path(), overlay(it)?))));
        if let Some(tmp) = tmp {
            for top in tops_in_tmp(rules) {
                let is_open = rules.access(top) == Some(Access::Read);
                kinds.entry(top).or_insert(if is_open { Kind::ReadOnly } else { Kind::HiddenFolder });
            }
            kinds.insert(Path::new(TMP), Kind::Tmp(c_path(&tmp.folder), tmp.mounted.clone()));
        }
        let root_is_writable = matches!(kinds.remove(Path::new("/")), Some(Kind::Writable));
        let session = rules.temp.as_deref().and_then(Path::parent).filter(|_| tmp.is_some());
        let is_hosts = |path: &Path| path.starts_with(TMP) && session.is_some_and(|own| !path.starts_with(own));
        let shares_tmp =
            kinds.iter().any(|(path, kind)| is_hosts(path) && matches!(kind, Kind::Writable | Kind::ReadOnly));
        let placeholders = if tmp.is_some() { placeholders(rules, &kinds) } else { Vec::new() };
        let ways: Vec<_> = kinds.keys().map(|path| way_to(path, &kinds)).collect();
        let mounts =
            kinds.into_iter().zip(ways).map(|((path, kind), way)| Mount { path: c_path(path), kind, way, tree: None });
        Self { mounts: mounts.collect(), placeholders, root_is_writable, shares_tmp }
    }
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// The nearest mount above `path`, and how many folders lie between.
fn above<'a>(path: &Path, kinds: &'a Kinds) -> Option<(usize, &'a Kind)> {
    path.ancestors().skip(1).enumerate().find_map(|(between, folder)| Some((between, kinds.get(folder)?)))
}

fn way_to(path: &Path, kinds: &Kinds) -> Vec<(CString, Entry)> {
    let missing = match above(path, kinds) {
        Some((between, Kind::HiddenFolder | Kind::SharedMemory | Kind::Tmp(..))) => between + 1,
        _ => 0,
    };
    let step = |path: &Path| (c_path(path), if path.is_dir() { Entry::Passage } else { Entry::ClosedFile });
    let mut way: Vec<_> = path.ancestors().take(missing).map(step).collect();
    way.reverse();
    way
}

/// The entries of the host's `/tmp` that hold something of the program's.
fn tops_in_tmp(rules: &Rules) -> Vec<&Path> {
    let paths = rules.places.keys().chain(&rules.also_read);
    let paths = paths.chain(rules.stand_ins.iter().map(|stand_in| &stand_in.file)).chain(&rules.home);
    let tops = paths.filter_map(|path| path.ancestors().find(|step| step.parent() == Some(Path::new(TMP))));
    let mut tops: Vec<_> = tops.collect();
    tops.sort();
    tops.dedup();
    tops.retain(|top| top.symlink_metadata().is_ok_and(|found| !found.is_symlink()));
    tops
}

/// Whether `folder` can be mounted at `/tmp`, which takes that mounts can enforce all the rules there.
fn can_replace_tmp(rules: &Rules, folder: &Path) -> bool {
    let tmp = Path::new(TMP);
    let needs_landlock = |file: &&PathBuf| rules.access_around(file) == Some(Access::Read) && file.is_file();
    let holes = rules.replaceable.iter().filter(needs_landlock);
    let transient = rules.transient.iter().filter(|file| rules.places.contains_key(*file));
    // A program may have put something else where a mount is to go.
    let is_free = |top: &&Path| {
        let taken = folder.join(top.strip_prefix(tmp).unwrap_or(top)).symlink_metadata().ok();
        taken.is_none_or(|found| !found.is_symlink() && found.is_dir() == top.is_dir())
    };
    is_folder(tmp)
        && !rules.places.contains_key(tmp)
        && matches!(rules.access(tmp), None | Some(Access::Read))
        && !holes.chain(transient).chain(&rules.listable).any(|path| path.starts_with(tmp))
        && (fs::create_dir(folder).is_ok() || is_folder(folder))
        && tops_in_tmp(rules).iter().all(is_free)
}

fn placeholders(rules: &Rules, kinds: &Kinds) -> Vec<(CString, Entry)> {
    let is_blank = |folder: &&Path| {
        let mount = kinds.get(folder).or_else(|| Some(above(folder, kinds)?.1));
        folder.starts_with(TMP) && matches!(mount, Some(Kind::HiddenFolder)) && rules.access(folder).is_none()
    };
    let folders = rules.workspace.iter().chain(&rules.home).flat_map(|folder| folder.ancestors()).filter(is_blank);
    let mut found = BTreeMap::new();
    for folder in folders.filter(|folder| is_folder(folder)) {
        found.insert(folder.to_owned(), Entry::Passage);
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_PLACEHOLDERS) {
            found.entry(entry.path()).or_insert_with(|| match entry.path().read_link() {
                Ok(target) => Entry::Link(c_path(&target)),
                Err(_) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => Entry::ClosedFolder,
                Err(_) => Entry::ClosedFile,
            });
        }
    }
    found.into_iter().map(|(path, entry)| (c_path(&path), entry)).collect()
}

/// Makes the folders that an overlay needs, and plans its mount. Several sandboxes may share the upper layer, but
/// each needs its own work folder. With `volatile`, unmounting doesn't sync the whole file system.
fn overlay(Overlay { folder, changes, work, mounted }: &Overlay) -> Option<Kind> {
    let is_plain = |path: &&PathBuf| !path.as_os_str().as_bytes().iter().any(|byte| b",:\\".contains(byte));
    [folder, changes, work].iter().all(is_plain).then_some(())?;
    fs::create_dir_all(changes).ok()?;
    let work = WorkFolder(tempfile::Builder::new().prefix("work").tempdir_in(work).ok()?.keep());
    let [lower, upper, own] = [folder, changes, &work.0].map(|path| path.as_os_str().as_bytes());
    let options = [b"userxattr,volatile,index=off,lowerdir=", lower, b",upperdir=", upper, b",workdir=", own].concat();
    Some(Kind::Overlay { options: CString::new(options).ok()?, mounted: mounted.clone(), _work: work })
}
