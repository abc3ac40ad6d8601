//! The files of a new worktree that git writes in place, with no lock file whose content could be checked. The keeper
//! writes each as git would. What the program then writes is thrown away, since it could lead to any config.

use std::{ffi::CStr, mem::MaybeUninit, os::fd::OwnedFd};

use rustix::{
    fs::{self, AtFlags, Mode, OFlags, RawDir},
    io::Result,
};

use super::{
    super::{
        caller::{Caller, PathBuffer},
        handle, real_name,
    },
    Writes, kind_of, open_entry,
    target::{StackPath, Target, split},
    with_umask,
    zones::{Check, Role},
};
use crate::sandbox::linux::sys::locate;

const CONFIG: &CStr = c"config.worktree";

/// How many of the program's descriptors are searched for the file that it is copying.
const MAX_DESCRIPTORS: i32 = 64;

impl Writes {
    /// Creates `target` if it is such a file, and gives the descriptor that the program may write to.
    pub(super) fn write_for_worktree(&self, caller: &Caller, target: &Target, role: Role) -> Option<Result<OwnedFd>> {
        let write = |content: StackPath| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let file = with_umask(caller, || open_entry(target, flags, Mode::from_raw_mode(0o666))).ok()?;
            Some(rustix::io::write(file, content.bytes()).map(drop))
        };
        let written = match role {
            Role::CommonDir => write(StackPath::of(&[b"../..\n"])?)?,
            Role::GitEntry => write(self.worktrees.iter().find_map(|folder| pointer(folder, &target.folder))?)?,
            _ if target.name() == CONFIG && kind_of(target).is_none() => {
                self.checks.copy(&self.zones, Check::Config, &self.open_config(caller)?, target)
            }
            _ => return None,
        };
        Some(written.and_then(|()| fs::open(c"/dev/null", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())))
    }

    /// The worktree's config that the program has open. Git copies that of the worktree in which it runs.
    fn open_config(&self, caller: &Caller) -> Option<Target> {
        (3..MAX_DESCRIPTORS).find_map(|descriptor| {
            let (file, mut buffer) = (caller.file(descriptor, None, 0).ok()?, [0; _]);
            let real = real_name(&handle(&file), &mut buffer).filter(|real| split(real).1 == CONFIG.to_bytes())?;
            self.role(real).filter(|(_, role)| *role == Role::Checked(Check::Config))?;
            Target::named(caller, Err(libc::AT_FDCWD), real)
        })
    }
}

/// The content of the `.git` file for the working tree `tree`, if an entry of the folder `worktrees` links back to it.
fn pointer(worktrees: &CStr, tree: &OwnedFd) -> Option<StackPath> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let listing = fs::openat(locate(worktrees).ok()?, c".", flags, Mode::empty()).ok()?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&listing, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let name = entry.file_name();
        // Git drops the line ends after the name, and must not be led to another folder by that.
        let is_plain = !name.to_bytes().starts_with(b".") && !name.to_bytes().iter().any(u8::is_ascii_control);
        let git_folder = || fs::openat(&listing, name, flags, Mode::empty());
        if is_plain && git_folder().is_ok_and(|folder| links_back(&folder, tree) == Some(true)) {
            return StackPath::of(&[b"gitdir: ", worktrees.to_bytes(), b"/", name.to_bytes(), b"\n"]);
        }
    }
    None
}

/// Whether the `gitdir` file in `git_folder` names the `.git` in `tree`.
fn links_back(git_folder: &OwnedFd, tree: &OwnedFd) -> Option<bool> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut content: PathBuffer = [0; _];
    let length = rustix::io::read(fs::openat(git_folder, c"gitdir", flags, Mode::empty()).ok()?, &mut content).ok()?;
    let named = StackPath::of(&[content.get(..length)?.strip_suffix(b".git\n")?])?;
    let (named, tree) = (fs::statat(git_folder, named.from(0), AtFlags::empty()).ok()?, fs::fstat(tree).ok()?);
    Some((named.st_dev, named.st_ino) == (tree.st_dev, tree.st_ino))
}
