//! What stands in for namespaces, and for what an older Landlock lacks. The filter holds some of the program's system calls, and the
//! keeper answers them:
//!
//! - A change of mode, owner or times, which Landlock doesn't see, is made by the keeper if the file is in a writable
//!   place. The keeper opens the file, judges what it opened and changes just that, so nothing can be swapped in.
//! - A call aimed at a process goes ahead only if that is one of the program's own.
//! - A name in `/dev/shm` is looked up in a private folder, and a process gets the facts about itself in `/proc`.
//! - A folder that holds a closed one is opened for listing. Landlock's right to list it would reach the closed one too.
//! - Where a writable place holds guarded files, the keeper makes every change in it (`writes`).
//! - A closed settings file is read as its stand-in.
//! - Unix sockets reach only each other (`unix`), and so do TCP sockets (`tcp`).
//!
//! A call is let through to the kernel only when it was judged by its registers alone, or when the kernel would refuse
//! whatever harm it could do: the program can rewrite its memory after the keeper has read it.

mod caller;
mod sockets;
mod tcp;
mod unix;
pub mod writes;

use std::{
    collections::BTreeSet,
    ffi::{CStr, CString, OsStr, c_int, c_long},
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::{
    fs::{self, AtFlags, CWD, Mode, OFlags},
    io::{Errno, Result},
};

pub use self::tcp::Tcp;
use self::{
    caller::{Caller, PathBuffer, SELF, after},
    sockets::Sockets,
    unix::Unix,
    writes::Writes,
};
use super::{
    files::SCOPES_SOCKETS,
    filter::FCHMODAT2,
    processes,
    sys::{StackCString, c_path, check, locate},
};
use crate::sandbox::{Access, Level, Rules};

/// The files in `/proc/self` that runtimes read, for their memory use, stack and limits.
const PROC_SELF_FILES: [&str; 10] =
    ["auxv", "cgroup", "cmdline", "comm", "limits", "maps", "mountinfo", "stat", "statm", "status"];

pub struct Broker {
    writable: Vec<CString>,
    shared_memory: CString,
    /// The readable folders that Landlock keeps from being listed.
    unlisted: Vec<CString>,
    /// The last part of each of those paths.
    unlisted_names: BTreeSet<Vec<u8>>,
    /// For each stand-in: the path that programs open, the real path, and the file to give them.
    stand_ins: Vec<[CString; 3]>,
    /// Whether the program has a `/dev/shm` and a `/proc` of its own.
    has_namespaces: bool,
    writes: Option<Writes>,
    pub sockets: Sockets,
}

enum Answer {
    Return(c_long),
    LetThrough,
    /// A child of the keeper will answer.
    Later,
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    /// The address of two `timespec`s, or zero for now.
    Times(u64),
}

impl Broker {
    pub fn new(rules: &Rules, level: Level, abi: u32, unlisted: Vec<CString>, tcp: Option<Tcp>) -> Self {
        let writable = rules.places(Access::Write).chain(rules.shared_memory.as_deref()).map(c_path).collect();
        let shared_memory = rules.shared_memory.as_deref().map(c_path).unwrap_or_default();
        let unlisted_names = unlisted.iter().map(|folder| last_part(folder).to_vec()).collect();
        let has_namespaces = level == Level::Namespaces;
        let writes = rules.has_guards().then(|| Writes::new(rules, level));
        let sockets = Sockets { unix: (abi < SCOPES_SOCKETS).then(|| Unix::new(rules, abi)), tcp };
        let stand_ins = rules.stand_ins.iter().filter(|_| !has_namespaces);
        let stand_ins = stand_ins.map(|it| [&it.named, &it.file, &it.substitute].map(|path| c_path(path))).collect();
        Self { writable, shared_memory, unlisted, unlisted_names, stand_ins, has_namespaces, writes, sockets }
    }

    /// Answers one call.
    pub fn serve(&self, listener: BorrowedFd<'_>) {
        // SAFETY: the kernel wants the request zeroed, which is a valid value of it.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in a `seccomp_notif`.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) } != 0 {
            return;
        }
        let caller = Caller { listener, request };
        caller.respond(self.answer(&caller));
    }

    fn answer(&self, caller: &Caller) -> Result<Answer> {
        if let Some(answer) = self.writes.as_ref().and_then(|writes| writes.answer(caller)) {
            return answer;
        }
        let [a, b, c, d, e, _] = caller.request.data.args;
        let change = |folder: u64, path: Option<u64>, flags: u64, change| {
            let mut buffer = [0; _];
            let path = path.map(|address| caller.path(address, &mut buffer)).transpose()?;
            self.change(caller, &caller.file(folder as c_int, path, flags as c_int)?, change)
        };
        #[cfg(target_arch = "x86_64")]
        let here = AT_FDCWD as u64;
        match c_long::from(caller.request.data.nr) {
            libc::SYS_fchmod => change(a, None, 0, Change::Mode(b)),
            libc::SYS_fchmodat => change(a, Some(b), 0, Change::Mode(c)),
            FCHMODAT2 => change(a, Some(b), d, Change::Mode(c)),
            libc::SYS_fchown => change(a, None, 0, Change::Owner(b, c)),
            libc::SYS_fchownat => change(a, Some(b), e, Change::Owner(c, d)),
            libc::SYS_utimensat => change(a, (b != 0).then_some(b), d, Change::Times(c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => change(here, Some(a), 0, Change::Mode(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => change(here, Some(a), 0, Change::Owner(b, c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => change(here, Some(a), AT_SYMLINK_NOFOLLOW as u64, Change::Owner(b, c)),

            libc::SYS_openat => self.open(caller, a, b, c, d),
            libc::SYS_linkat if !self.has_namespaces => self.link_shared(caller, b, d),
            libc::SYS_unlinkat if !self.has_namespaces => self.unlink_shared(caller, b),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => self.open(caller, here, a, b, c),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link if !self.has_namespaces => self.link_shared(caller, a, b),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink if !self.has_namespaces => self.unlink_shared(caller, a),
            call if writes::CALLS.contains(&call) => Ok(Answer::LetThrough),

            libc::SYS_socket | libc::SYS_bind | libc::SYS_listen | libc::SYS_connect => self.sockets.answer(caller),

            // The first argument says that the second is one process, and not a group or a user.
            libc::SYS_setpriority if a as c_int == 0 => aimed_at(b as c_int),
            libc::SYS_ioprio_set if a as c_int == 1 => aimed_at(b as c_int),
            libc::SYS_setpriority | libc::SYS_ioprio_set => Err(Errno::PERM),
            // All the others that the filter sends name a process first.
            _ => aimed_at(a as c_int),
        }
    }

    fn change(&self, caller: &Caller, file: &OwnedFd, change: Change) -> Result<Answer> {
        let handle = handle_within(file, &self.writable).ok_or(Errno::PERM)?;
        if self
            .writes
            .as_ref()
            .is_some_and(|writes| real_name(&handle, &mut [0; _]).is_none_or(|it| writes.is_guarded(it)))
        {
            return Err(Errno::PERM);
        }
        let handle = handle.get().as_ptr();
        let mut times = [0; 2 * size_of::<libc::timespec>()];
        let times = match change {
            Change::Times(address @ 1..) if caller.read(address, &mut times)? == times.len() => times.as_ptr(),
            Change::Times(1..) => return Err(Errno::FAULT),
            _ => std::ptr::null(),
        };
        // SAFETY: `handle` is a C string and `times` is null or two `timespec`s, and both outlive the call.
        let outcome = unsafe {
            match change {
                Change::Mode(mode) => libc::syscall(libc::SYS_fchmodat, AT_FDCWD, handle, mode),
                Change::Owner(user, group) => libc::syscall(libc::SYS_fchownat, AT_FDCWD, handle, user, group, 0),
                Change::Times(_) => libc::syscall(libc::SYS_utimensat, AT_FDCWD, handle, times, 0),
            }
        };
        check(outcome).map(Answer::Return)
    }

    fn open(&self, caller: &Caller, folder: u64, path: u64, flags: u64, mode: u64) -> Result<Answer> {
        let mut buffer = [0; _];
        let Ok(path) = caller.path(path, &mut buffer) else { return Ok(Answer::LetThrough) };
        let flags = OFlags::from_bits_retain(flags as u32);
        let file = if let Some(name) = shared_name(path).filter(|_| !self.has_namespaces) {
            // These flags keep the keeper from following a link or blocking on a FIFO.
            let safe = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            fs::openat(locate(&self.shared_memory)?, name, safe, Mode::from_raw_mode(mode as u32))?
        } else if let Some(name) = PROC_SELF_FILES
            .iter()
            .find(|name| path.to_bytes().strip_prefix(SELF) == Some(name.as_bytes()))
            .filter(|_| !self.has_namespaces)
        {
            caller.open(format_args!("{name}"), OFlags::RDONLY)?
        } else if let Some(listing) = self.listing(caller, folder as c_int, path, flags) {
            listing
        } else if let Some(substitute) = self.stand_in(caller, folder as c_int, path, flags) {
            substitute
        } else {
            return Ok(Answer::LetThrough);
        };
        caller.give(&file, None, flags).map(Answer::Return)
    }

    /// The folder that the caller means, if it is among `unlisted`. Landlock still judges all that is opened from it.
    fn listing(&self, caller: &Caller, folder: c_int, path: &CStr, flags: OFlags) -> Option<OwnedFd> {
        // Most opens without `O_DIRECTORY` are of files, so the path is resolved only if its last part matches.
        let name = last_part(path);
        let may_be_folder = flags.contains(OFlags::DIRECTORY)
            || matches!(name, b"" | b"." | b"..")
            || self.unlisted_names.contains(name);
        if self.unlisted.is_empty()
            || !may_be_folder
            || flags.intersects(OFlags::ACCMODE | OFlags::PATH | OFlags::CREATE)
        {
            return None;
        }
        let follow = if flags.contains(OFlags::NOFOLLOW) { AT_SYMLINK_NOFOLLOW } else { 0 };
        let mut buffer = [0; _];
        let meant = real_name(&handle(&caller.file(folder, Some(path), follow).ok()?), &mut buffer)?;
        let found = self.unlisted.iter().find(|unlisted| unlisted.to_bytes() == meant)?;
        fs::openat(locate(found).ok()?, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    /// What to read in place of the file that the caller means, if that has a stand-in.
    fn stand_in(&self, caller: &Caller, folder: c_int, path: &CStr, flags: OFlags) -> Option<OwnedFd> {
        let is_read = !flags.intersects(OFlags::ACCMODE | OFlags::PATH | OFlags::CREATE | OFlags::DIRECTORY);
        self.stand_ins.iter().find(|[named, ..]| is_read && last_part(named) == last_part(path))?;
        let mut buffer = [0; _];
        let meant = real_name(&handle(&caller.file(folder, Some(path), 0).ok()?), &mut buffer)?;
        let [.., substitute] = self.stand_ins.iter().find(|[_, file, _]| file.to_bytes() == meant)?;
        fs::open(substitute.as_c_str(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    fn link_shared(&self, caller: &Caller, old: u64, new: u64) -> Result<Answer> {
        let (mut first, mut second) = ([0; _], [0; _]);
        let names = [caller.path(old, &mut first), caller.path(new, &mut second)].map(|path| shared_name(path.ok()?));
        let [Some(old), Some(new)] = names else { return Ok(Answer::LetThrough) };
        let folder = locate(&self.shared_memory)?;
        fs::linkat(&folder, old, &folder, new, AtFlags::empty()).map(|()| Answer::Return(0))
    }

    fn unlink_shared(&self, caller: &Caller, path: u64) -> Result<Answer> {
        let mut buffer = [0; _];
        let Some(name) = caller.path(path, &mut buffer).ok().and_then(shared_name) else {
            return Ok(Answer::LetThrough);
        };
        fs::unlinkat(locate(&self.shared_memory)?, name, AtFlags::empty()).map(|()| Answer::Return(0))
    }
}

/// Allows a call only on the program's own processes. As for `kill`, zero is the caller and a negative id a group.
fn aimed_at(target: c_int) -> Result<Answer> {
    let own = match target {
        0 => Some(true),
        -1 => Some(false),
        1.. => processes::is_descendant(target),
        _ => processes::is_descendant_group(target.wrapping_neg()),
    };
    if own.ok_or(Errno::SRCH)? { Ok(Answer::LetThrough) } else { Err(Errno::PERM) }
}

fn last_part(path: &CStr) -> &[u8] {
    path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// The `name` of a path that reads `/dev/shm/name`.
fn shared_name(path: &CStr) -> Option<&CStr> {
    after(path, b"/dev/shm/").filter(|name| !name.to_bytes().contains(&b'/') && *name != c"..")
}

/// A path that leads to `file` and no other, if that lies in one of `places`.
fn handle_within<'a>(file: &OwnedFd, places: impl IntoIterator<Item = &'a CString>) -> Option<StackCString> {
    let (handle, mut buffer) = (handle(file), [0; _]);
    let path = Path::new(OsStr::from_bytes(real_name(&handle, &mut buffer)?));
    places.into_iter().any(|place| path.starts_with(OsStr::from_bytes(place.to_bytes()))).then_some(handle)
}

fn handle(file: &OwnedFd) -> StackCString {
    StackCString::new(format_args!("/proc/self/fd/{}", file.as_raw_fd()))
}

fn real_name<'a>(handle: &StackCString, buffer: &'a mut PathBuffer) -> Option<&'a [u8]> {
    let length = fs::readlinkat_raw(CWD, handle.get(), &mut *buffer).ok()?;
    buffer.get(..length)
}
