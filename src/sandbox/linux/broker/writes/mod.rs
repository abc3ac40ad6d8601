//! Guards files inside a writable place, by their names. Landlock can't take a file out of a folder that it grants,
//! and a mount covers only a file that exists, and only until the user replaces it.
//!
//! So where something is guarded, Landlock lets the program only read the writable places, and the keeper makes each
//! change for it. The keeper opens the folder, judges that folder's real path with the name (`zones`), and acts on
//! that very folder and name. Any call that it doesn't carry out is let through, and then Landlock decides. So a
//! program gains nothing by changing its arguments meanwhile, or by a call that the filter doesn't send here.

mod checked;
mod git_config;
mod git_index;
mod target;
mod worktrees;
mod zones;

use std::{
    ffi::{CString, c_int, c_long},
    os::fd::OwnedFd,
    time::Duration,
};

use libc::{AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags},
    io::{Errno, Result},
};

use self::{
    checked::Checks,
    target::Target,
    zones::{Check, Role, Verdict, Zone, Zones},
};
use super::{Answer, caller::Caller, handle, real_name};
use crate::sandbox::{Level, Rules, linux::sys::c_path};

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// How often a FIFO is tried until it has a reader.
const FIFO_INTERVAL: Duration = Duration::from_millis(2);

const WRITING: OFlags = OFlags::WRONLY.union(OFlags::RDWR).union(OFlags::CREATE).union(OFlags::TRUNC);

/// The calls that change a file or a folder, apart from the opens.
pub const CALLS: &[c_long] = &[
    libc::SYS_truncate,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    libc::SYS_unlinkat,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mknod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
];

/// `None` leaves the call to the kernel.
type Handled = Option<Result<Answer>>;

pub struct Writes {
    zones: Zones,
    checks: Checks,
    /// The `worktrees` folder of each repository that the rules know.
    worktrees: Vec<CString>,
}

fn done(outcome: Result<()>) -> Handled {
    Some(outcome.map(|()| Answer::Return(0)))
}

/// Whether the keeper may read a program's memory. Yama's stricter settings forbid it.
pub fn is_possible() -> bool {
    let setting = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(setting.trim(), "2" | "3")
}

impl Writes {
    pub fn new(rules: &Rules, level: Level) -> Self {
        let worktrees = rules.git.folders.iter().map(|folder| c_path(&folder.join("worktrees"))).collect();
        Self { zones: Zones::new(rules, level), checks: Checks::new(rules), worktrees }
    }

    /// Whether the mode, owner and times of the file at `real` must stay as they are.
    pub fn is_guarded(&self, real: &[u8]) -> bool {
        matches!(
            self.zones.judge(real),
            Verdict::Closed | Verdict::Writable { role: Role::Checked(_), is_removable: false, .. }
        )
    }

    /// Carries the call out if it is a change that the rules allow, and that Landlock would refuse.
    pub(super) fn answer(&self, caller: &Caller) -> Handled {
        let (call, [a, b, c, d, e]) = general_form(caller.request.data.nr.into(), caller.request.data.args);
        let (folder, path) = match call {
            libc::SYS_openat => return self.open(caller, a, b, OFlags::from_bits_retain(c as u32), d),
            libc::SYS_truncate | libc::SYS_mkdirat | libc::SYS_mknodat | libc::SYS_unlinkat => (a, b),
            libc::SYS_symlinkat => (b, c),
            libc::SYS_linkat | libc::SYS_renameat2 => (c, d),
            _ => return None,
        };
        let target = Target::read(caller, folder, path)?;
        match call {
            libc::SYS_truncate => self.truncate(caller, target, c),
            libc::SYS_mkdirat => self.make_folder(caller, &target, c),
            libc::SYS_mknodat => self.make_node(caller, &target, c),
            libc::SYS_unlinkat => self.remove(&target, c),
            libc::SYS_symlinkat => self.symlink(caller, a, &target),
            libc::SYS_linkat => self.link(caller, a, b, &target, e),
            _ => self.rename(&Target::read(caller, a, b)?, &target, e),
        }
    }

    fn role(&self, real: &[u8]) -> Option<(Zone, Role)> {
        match self.zones.judge(real) {
            Verdict::Writable { zone, role, .. } => Some((zone, role)),
            _ => None,
        }
    }

    /// Like `role`, for an entry that is to be moved or linked, which may also be in the temp folder.
    fn movable(&self, real: &[u8]) -> Option<(Zone, Role)> {
        match self.zones.judge(real) {
            Verdict::Writable { zone, role, .. } => Some((zone, role)),
            Verdict::Temp => Some((Zone::Private, Role::Ordinary)),
            Verdict::Kernel | Verdict::Closed => None,
        }
    }

    fn open(&self, caller: &Caller, folder: u64, path: u64, flags: OFlags, mode: u64) -> Handled {
        if !flags.intersects(WRITING) || flags.contains(OFlags::PATH) {
            return None;
        }
        let mut buffer = [0; _];
        let path = caller.path(path, &mut buffer).ok().filter(|path| *path != c"/dev/null")?;
        let mode = Mode::from_raw_mode(mode as u32);
        let opened = if flags.contains(OFlags::TMPFILE) {
            let folder = caller.file(folder as c_int, Some(path), 0).ok()?;
            self.role(real_name(&handle(&folder), &mut [0; _])?)?;
            with_umask(caller, || fs::openat(&folder, c".", flags | OFlags::CLOEXEC, mode))
        } else {
            let target = Target::named(caller, Err(folder as c_int), path.to_bytes())?;
            match self.open_target(caller, target, flags, mode)? {
                (target, Err(Errno::NXIO)) if !flags.contains(OFlags::NONBLOCK) && is_fifo(&target) => {
                    return Some(open_fifo_later(caller, &target, flags));
                }
                (_, opened) => opened,
            }
        };
        Some(opened.and_then(|file| caller.give(&file, None, flags)).map(Answer::Return))
    }

    /// Opens `target`, or what it links to. Each link is followed here, so that its destination is judged.
    fn open_target(
        &self,
        caller: &Caller,
        mut target: Target,
        flags: OFlags,
        mode: Mode,
    ) -> Option<(Target, Result<OwnedFd>)> {
        let follows = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        for _ in 0..MAX_LINKS {
            // The kernel would follow a link that has a slash after it.
            if target.must_be_folder {
                return None;
            }
            let opened = match self.role(target.real()).map(|(_, role)| role) {
                Some(Role::Ordinary | Role::Pinned | Role::OnlyFile) if flags.contains(OFlags::CREATE) => {
                    Some(with_umask(caller, || open_entry(&target, flags, mode)))
                }
                Some(Role::Ordinary | Role::Pinned | Role::OnlyFile) => Some(open_entry(&target, flags, mode)),
                Some(Role::Head) if !flags.contains(OFlags::EXCL) => {
                    Some(open_entry(&target, flags - OFlags::CREATE, mode))
                        .filter(|it| !matches!(it, Err(Errno::NOENT)))
                }
                Some(role @ (Role::GitEntry | Role::CommonDir | Role::Checked(Check::Config)))
                    if flags.contains(OFlags::CREATE) =>
                {
                    self.write_for_worktree(caller, &target, role)
                }
                _ => None,
            };
            match opened {
                None | Some(Err(Errno::LOOP)) if follows => target = target.followed(caller)?,
                opened => return Some((target, opened?)),
            }
        }
        None
    }

    fn truncate(&self, caller: &Caller, target: Target, length: u64) -> Handled {
        let (_, file) = self.open_target(caller, target, OFlags::WRONLY, Mode::empty())?;
        done(file.and_then(|file| fs::ftruncate(file, length)))
    }

    fn make_folder(&self, caller: &Caller, target: &Target, mode: u64) -> Handled {
        let (_, Role::Ordinary | Role::Pinned | Role::GitEntry | Role::Head) = self.role(target.real())? else {
            return None;
        };
        done(with_umask(caller, || fs::mkdirat(&target.folder, target.name(), Mode::from_raw_mode(mode as u32))))
    }

    fn make_node(&self, caller: &Caller, target: &Target, mode: u64) -> Handled {
        let (Zone::WorkingTree | Zone::Private, Role::Ordinary) = self.role(target.real())? else { return None };
        let kind = match mode as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            _ => return None,
        };
        done(with_umask(caller, || {
            fs::mknodat(&target.folder, target.name(), kind, Mode::from_raw_mode(mode as u32), 0)
        }))
    }

    fn symlink(&self, caller: &Caller, content: u64, target: &Target) -> Handled {
        let mut buffer = [0; _];
        let content = caller.path(content, &mut buffer).ok()?;
        let (zone, Role::Ordinary) = self.role(target.real())? else { return None };
        // The user's git would write through a link in its folder. `git init` makes this one to see whether it can.
        let is_harmless = matches!(zone, Zone::WorkingTree | Zone::Private) || content == c"testing";
        is_harmless.then(|| done(fs::symlinkat(content, &target.folder, target.name())))?
    }

    fn link(&self, caller: &Caller, folder: u64, path: u64, to: &Target, flags: u64) -> Handled {
        let follow = if flags as c_int & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
        let flags = follow | (flags as c_int & libc::AT_EMPTY_PATH);
        let file = caller.file(folder as c_int, Some(caller.path(path, &mut [0; _]).ok()?), flags).ok()?;
        let (source, Role::Ordinary | Role::OnlyFile | Role::Head) =
            self.movable(real_name(&handle(&file), &mut [0; _])?)?
        else {
            return None;
        };
        let (zone, Role::Ordinary) = self.movable(to.real())? else { return None };
        if source != zone && !matches!(zone, Zone::WorkingTree | Zone::Private) {
            return Some(Err(Errno::XDEV));
        }
        done(fs::linkat(CWD, handle(&file).get(), &to.folder, to.name(), AtFlags::SYMLINK_FOLLOW))
    }

    fn remove(&self, target: &Target, flags: u64) -> Handled {
        let Verdict::Writable { is_removable: true, .. } = self.zones.judge(target.real()) else { return None };
        done(fs::unlinkat(&target.folder, target.name(), AtFlags::from_bits_retain(flags as u32)))
    }

    fn rename(&self, from: &Target, to: &Target, flags: u64) -> Handled {
        let flags = RenameFlags::from_bits(flags as u32).filter(|flags| !flags.contains(RenameFlags::WHITEOUT))?;
        let ((source, moved), (zone, role)) = (self.movable(from.real())?, self.movable(to.real())?);
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let is_file = |target: &Target| kind_of(target) == Some(FileType::RegularFile);
        // `git refs migrate` builds the new folders elsewhere in the git folder.
        let becomes_refs = (source, zone) == (Zone::GitFolder, Zone::Refs) && !is_exchange;
        match (moved, role) {
            // The program can do this one itself, and Landlock keeps it from moving the temp folder.
            _ if [from, to].iter().all(|target| self.zones.judge(target.real()) == Verdict::Temp) => return None,
            // Programs such as `mv` then copy, and each new file is judged.
            _ if source != zone && !becomes_refs => return Some(Err(Errno::XDEV)),
            (Role::Ordinary, Role::Checked(check)) if flags.is_empty() => {
                let copied = self.checks.copy(&self.zones, check, from, to);
                return done(copied.and_then(|()| fs::unlinkat(&from.folder, from.name(), AtFlags::empty())));
            }
            (Role::Ordinary, Role::Ordinary) => {}
            (Role::Head | Role::OnlyFile, Role::Ordinary) if !is_exchange => {}
            (Role::Ordinary, Role::Head) if !is_exchange && is_file(to) => {}
            (Role::Ordinary, Role::OnlyFile) => return Some(Err(Errno::XDEV)),
            _ => return None,
        }
        done(fs::renameat_with(&from.folder, from.name(), &to.folder, to.name(), flags))
    }
}

/// The call that does the same as an older one, with a folder before each path. `truncate` gets such a folder too.
fn general_form(call: c_long, [a, b, c, d, e, _]: [u64; 6]) -> (c_long, [u64; 5]) {
    let here = AT_FDCWD as u64;
    match call {
        libc::SYS_truncate => (call, [here, a, b, 0, 0]),
        libc::SYS_renameat => (libc::SYS_renameat2, [a, b, c, d, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => (libc::SYS_openat, [here, a, b, c, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat => (libc::SYS_openat, [here, a, (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u64, b, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mkdir => (libc::SYS_mkdirat, [here, a, b, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mknod => (libc::SYS_mknodat, [here, a, b, c, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_symlink => (libc::SYS_symlinkat, [a, here, b, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link => (libc::SYS_linkat, [here, a, here, b, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_unlink => (libc::SYS_unlinkat, [here, a, 0, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rmdir => (libc::SYS_unlinkat, [here, a, libc::AT_REMOVEDIR as u64, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => (libc::SYS_renameat2, [here, a, here, b, 0]),
        _ => (call, [a, b, c, d, e]),
    }
}

fn kind_of(target: &Target) -> Option<FileType> {
    let found = fs::statat(&target.folder, target.name(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(FileType::from_raw_mode(found.st_mode))
}

fn is_fifo(target: &Target) -> bool {
    kind_of(target) == Some(FileType::Fifo)
}

/// Opens the entry itself, without following a link or waiting for the reader of a FIFO.
fn open_entry(target: &Target, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    let safe = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(&target.folder, target.name(), flags | safe, mode)?;
    fs::fcntl_setfl(&file, flags)?;
    Ok(file)
}

/// Has a child of the keeper wait for the FIFO's reader and answer the call, so that the keeper can serve that reader.
fn open_fifo_later(caller: &Caller, target: &Target, flags: OFlags) -> Result<Answer> {
    // SAFETY: the child gets its own copy of the memory, takes no lock, and never returns from this function.
    if super::check(unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) })? != 0 {
        return Ok(Answer::Later);
    }
    while caller.is_waiting() {
        match open_entry(target, flags - OFlags::CREATE, Mode::empty()) {
            Err(Errno::NXIO) => std::thread::sleep(FIFO_INTERVAL),
            opened => caller.respond(opened.and_then(|file| caller.give(&file, None, flags)).map(Answer::Return)),
        }
    }
    // SAFETY: this ends the child without running any of the host's exit handlers.
    unsafe { libc::_exit(0) }
}

/// Runs `create` under the caller's umask.
fn with_umask<T>(caller: &Caller, create: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut status = [0; 128];
    rustix::io::read(caller.open(format_args!("status"), OFlags::RDONLY)?, &mut status)?;
    let field = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Umask:"));
    let mask = field.and_then(|octal| u32::from_str_radix(str::from_utf8(octal).ok()?.trim(), 8).ok());
    let own = rustix::process::umask(Mode::from_raw_mode(mask.ok_or(Errno::SRCH)?));
    let created = create();
    rustix::process::umask(own);
    created
}
