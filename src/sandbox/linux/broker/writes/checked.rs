//! Replaces a file whose content matters. Git writes the new content to a lock file and renames that. The program may
//! still have the lock file open, so the keeper puts a copy of what it has checked in place instead.

use std::{
    collections::BTreeSet,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    ptr::NonNull,
    time::UNIX_EPOCH,
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps},
    io::{Errno, Result},
};

use super::{
    git_config, git_index,
    target::{StackPath, Target, split},
    zones::{Check, Role, STAGING, Verdict, Zones, ends},
};
use crate::sandbox::{
    Rules,
    linux::sys::{StackCString, locate},
};

const MAX_SETTINGS_BYTES: usize = 16 << 20;
const MAX_INDEX_BYTES: usize = 1 << 30;

pub struct Checks {
    index: Option<OpenPaths>,
    /// The session's private folder, in which a program can make a repository with any hooks.
    private: Option<Vec<u8>>,
}

/// What may be added to the checked index.
struct OpenPaths {
    root: Vec<u8>,
    workspace: Vec<u8>,
    readable: BTreeSet<Vec<u8>>,
    hash_bytes: usize,
}

impl OpenPaths {
    fn has(&self, relative: &[u8]) -> bool {
        let Some(path) = StackPath::of(&[&self.root, b"/", relative]) else { return false };
        let places = || ends(path.bytes()).filter_map(|end| path.bytes().get(..end));
        // What doesn't exist yet might be made as a file that git ignores.
        places().any(|place| place == self.workspace)
            || (places().any(|place| self.readable.contains(place)) && fs::lstat(path.from(0)).is_ok())
    }
}

impl Checks {
    pub fn new(rules: &Rules) -> Self {
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let index = rules.git.index.as_ref().zip(rules.workspace.as_ref()).map(|(index, workspace)| OpenPaths {
            root: bytes(&index.root),
            workspace: bytes(workspace),
            readable: index.readable.iter().map(|path| bytes(path)).collect(),
            hash_bytes: index.hash_bytes,
        });
        Self { index, private: rules.temp.as_deref().and_then(Path::parent).map(bytes) }
    }

    /// Puts a copy of `from` at `to` in one step, if the content passes `check`.
    pub fn copy(&self, zones: &Zones, check: Check, from: &Target, to: &Target) -> Result<()> {
        let limit = if check == Check::Index { MAX_INDEX_BYTES } else { MAX_SETTINGS_BYTES };
        let (new, stat) = Content::of(from, limit)?;
        let old = match Content::of(to, limit) {
            Err(Errno::NOENT) => None,
            outcome => Some(outcome?.0),
        };
        let (old, new) = (old.as_ref().map_or(&[][..], Content::bytes), new.bytes());
        let (folder, name) = split(to.real());
        let is_of_worktree = name.eq_ignore_ascii_case(b"config.worktree");
        let is_known = folder.strip_suffix(b"/").is_some_and(|folder| zones.is_known_git_folder(folder));
        let passes = match (check, &self.index) {
            (Check::Config, _) if is_known && !git_config::keeps_kind(old, new) => false,
            // A new worktree has the remotes of its repository.
            (Check::Config, _) if is_of_worktree && !git_config::keeps_push_targets(old, new) => false,
            // A clone names its origin, wherever that is. The user's repositories don't push from a new one.
            (Check::Config, _) if !is_known && to.real().ends_with(b"/.git/config") && !git_config::has_remote(old) => {
                git_config::is_harmless_change(old, new, &|_| true)
            }
            (Check::Config, _) => git_config::is_harmless_change(old, new, &|url| self.is_safe_remote(zones, to, url)),
            (Check::RebaseSteps, _) => commands(new).all(|command| commands(old).any(|known| known == command)),
            (Check::Index, Some(open)) => git_index::adds_only(old, new, open.hash_bytes, |path| open.has(path)),
            (Check::Index, None) => false,
        };
        if !passes {
            return Err(Errno::ACCESS);
        }
        let unique = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let staged = StackCString::new(format_args!("{STAGING}{unique:x}"));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let copy = fs::openat(&to.folder, staged.get(), flags, Mode::empty())?;
        fill(&copy, new, &stat)
            .and_then(|()| fs::renameat(&to.folder, staged.get(), &to.folder, to.name()))
            .inspect_err(|_| _ = fs::unlinkat(&to.folder, staged.get(), AtFlags::empty()))
    }

    /// Whether the local folder `url`, named in `config`, exists and will never have hooks that a program wrote.
    fn is_safe_remote(&self, zones: &Zones, config: &Target, url: &str) -> bool {
        let parent = |path| Some(split(path).0).and_then(|folder: &[u8]| folder.strip_suffix(b"/"));
        let mut rest = url.as_bytes();
        let mut start =
            if rest.starts_with(b"/") { Some(&b""[..]) } else { config.real().strip_suffix(b"/.git/config") };
        while let Some(after) = rest.strip_prefix(b"../") {
            (start, rest) = (start.and_then(parent), after);
        }
        // A clone names its origin with a last part of `.`.
        let rest = rest.strip_suffix(b"/.").or(rest.strip_suffix(b"/")).unwrap_or(rest);
        let rest = rest.strip_prefix(b"/").unwrap_or(rest);
        let Some(path) = start.and_then(|start| StackPath::of(&[start, b"/", rest])) else { return false };
        let real = path.bytes();
        let is_normal = rest.split(|&byte| byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."));
        let is_fixed = match zones.judge(real) {
            Verdict::Kernel => self.private.as_ref().is_none_or(|private| !real.starts_with(private)),
            Verdict::Temp | Verdict::Closed => false,
            Verdict::Writable { role, .. } => {
                zones.is_writable_place(real)
                    || zones.is_known_git_folder(real)
                    || (role == Role::GitEntry && parent(real).is_some_and(|folder| zones.is_writable_place(folder)))
            }
        };
        let is_folder = |found: Stat| FileType::from_raw_mode(found.st_mode).is_dir();
        is_normal && is_fixed && locate(path.from(0)).and_then(fs::fstat).is_ok_and(is_folder)
    }
}

/// The steps of a rebase that run a command.
fn commands(steps: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = steps.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| line.starts_with(b"x") || line.starts_with(b"exec"))
}

/// Git compares the index's time with those of the files, so the copy gets the original's.
fn fill(copy: &OwnedFd, mut content: &[u8], original: &Stat) -> Result<()> {
    while !content.is_empty() {
        content = content.get(rustix::io::write(copy, content)?..).unwrap_or_default();
    }
    fs::fchmod(copy, Mode::from_raw_mode(original.st_mode & 0o666))?;
    let time = Timespec { tv_sec: original.st_mtime as _, tv_nsec: original.st_mtime_nsec as _ };
    fs::futimens(copy, &Timestamps { last_access: time, last_modification: time })
}

/// A file's content, in pages straight from the kernel: the keeper may not use the allocator.
struct Content {
    pages: NonNull<[u8]>,
    length: usize,
}

impl Content {
    fn of(target: &Target, limit: usize) -> Result<(Self, Stat)> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = fs::openat(&target.folder, target.name(), flags, Mode::empty())?;
        let stat = fs::fstat(&file)?;
        let size = usize::try_from(stat.st_size).ok().filter(|size| *size <= limit).ok_or(Errno::FBIG)?;
        if !FileType::from_raw_mode(stat.st_mode).is_file() {
            return Err(Errno::ACCESS);
        }
        let (protection, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: this asks for new pages, and touches no memory that is in use.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size + 1, protection, kind, -1, 0) };
        let start = NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED).ok_or(Errno::NOMEM)?;
        let mut content = Self { pages: NonNull::slice_from_raw_parts(start, size + 1), length: 0 };
        loop {
            // SAFETY: the pages are zeroed, and belong to `content` alone.
            let room = unsafe { content.pages.as_mut() }.get_mut(content.length..).unwrap_or_default();
            match rustix::io::read(&file, room)? {
                0 => return Ok((content, stat)),
                count => content.length += count,
            }
        }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the pages stay mapped until this is dropped.
        unsafe { self.pages.as_ref() }.get(..self.length).unwrap_or_default()
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        // SAFETY: these are the pages that `of` mapped, and nothing refers to them now.
        unsafe { libc::munmap(self.pages.as_ptr().cast(), self.pages.len()) };
    }
}
