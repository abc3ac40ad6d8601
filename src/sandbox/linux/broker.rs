//! What stands in for namespaces at the lower level. The filter holds some of the program's system calls, and the
//! keeper answers them:
//!
//! - A change of mode, owner or times, which Landlock doesn't see, is made by the keeper if the file is in a writable
//!   place. The keeper opens the file, judges what it opened and changes just that, so nothing can be swapped in.
//! - A call aimed at a process goes ahead only if that is one of the program's own.
//! - A name in `/dev/shm` is looked up in a private folder.
//!
//! A call is let through to the kernel only when it was judged by its registers alone, or when Landlock still has the
//! last word: the program can rewrite its memory after the keeper has read it.

use std::{
    ffi::{CStr, CString, OsStr, c_int, c_long},
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::{
    fs::{self, AtFlags, CWD, Mode, OFlags},
    io::{Errno, Result},
};

use super::{
    filter::FCHMODAT2,
    processes,
    sys::{Short, c_path, check, locate},
};
use crate::sandbox::{Access, Rules};

type PathBuffer = [u8; libc::PATH_MAX as usize];

pub struct Broker {
    writable: Vec<PathBuf>,
    shared_memory: CString,
}

enum Answer {
    Return(c_long),
    LetThrough,
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    /// The address of two `timespec`s, or zero for now.
    Times(u64),
}

/// The thread whose call is held.
struct Caller<'a> {
    listener: BorrowedFd<'a>,
    request: libc::seccomp_notif,
}

impl Broker {
    pub fn new(rules: &Rules) -> Self {
        let writable = rules.places(Access::Write).chain(rules.shared_memory.as_deref()).map(PathBuf::from).collect();
        Self { writable, shared_memory: rules.shared_memory.as_deref().map(c_path).unwrap_or_default() }
    }

    /// Answers one call.
    pub fn serve(&self, listener: BorrowedFd<'_>) {
        // SAFETY: the kernel wants the request zeroed, which is a valid value of it.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in a `seccomp_notif`.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) } != 0 {
            return;
        }
        let mut response = libc::seccomp_notif_resp { id: request.id, val: 0, error: 0, flags: 0 };
        match self.answer(&Caller { listener, request }) {
            Ok(Answer::Return(value)) => response.val = value,
            Ok(Answer::LetThrough) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Err(errno) => response.error = -errno.raw_os_error(),
        }
        // SAFETY: this request reads a `seccomp_notif_resp`. It fails only if the caller has died.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
    }

    fn answer(&self, caller: &Caller) -> Result<Answer> {
        let [a, b, c, d, e, _] = caller.request.data.args;
        let change = |folder: u64, path, flags: u64, change| {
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

            libc::SYS_openat => self.open_shared(caller, b, c, d),
            libc::SYS_linkat => self.link_shared(caller, b, d),
            libc::SYS_unlinkat => self.unlink_shared(caller, b),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => self.open_shared(caller, a, b, c),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => self.link_shared(caller, a, b),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => self.unlink_shared(caller, a),

            // The first argument says that the second is one process, and not a group or a user.
            libc::SYS_setpriority if a as c_int == 0 => aimed_at(b as c_int),
            libc::SYS_ioprio_set if a as c_int == 1 => aimed_at(b as c_int),
            libc::SYS_setpriority | libc::SYS_ioprio_set => Err(Errno::PERM),
            // All the others that the filter sends name a process first.
            _ => aimed_at(a as c_int),
        }
    }

    fn change(&self, caller: &Caller, file: &OwnedFd, change: Change) -> Result<Answer> {
        let handle = Short::new(format_args!("/proc/self/fd/{}", file.as_raw_fd()));
        let mut buffer: PathBuffer = [0; _];
        let length = fs::readlinkat_raw(CWD, handle.get(), &mut buffer)?;
        let path = Path::new(OsStr::from_bytes(buffer.get(..length).unwrap_or_default()));
        if !self.writable.iter().any(|place| path.starts_with(place)) {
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

    fn open_shared(&self, caller: &Caller, path: u64, flags: u64, mode: u64) -> Result<Answer> {
        let mut buffer = [0; _];
        let Some(name) = caller.shared_name(path, &mut buffer) else { return Ok(Answer::LetThrough) };
        let flags = OFlags::from_bits_retain(flags as u32);
        // Not to be led elsewhere by a link, nor held up by a FIFO.
        let safe = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = fs::openat(locate(&self.shared_memory)?, name, safe, Mode::from_raw_mode(mode as u32))?;
        let mut handover = libc::seccomp_notif_addfd {
            id: caller.request.id,
            flags: 0,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: (flags & OFlags::CLOEXEC).bits(),
        };
        // SAFETY: this request reads a `seccomp_notif_addfd`, and gives the descriptor's number in the caller.
        check(unsafe { libc::ioctl(caller.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw mut handover) })
            .map(Answer::Return)
    }

    fn link_shared(&self, caller: &Caller, old: u64, new: u64) -> Result<Answer> {
        let (mut first, mut second) = ([0; _], [0; _]);
        let names = caller.shared_name(old, &mut first).zip(caller.shared_name(new, &mut second));
        let Some((old, new)) = names else { return Ok(Answer::LetThrough) };
        let folder = locate(&self.shared_memory)?;
        fs::linkat(&folder, old, &folder, new, AtFlags::empty()).map(|()| Answer::Return(0))
    }

    fn unlink_shared(&self, caller: &Caller, path: u64) -> Result<Answer> {
        let mut buffer = [0; _];
        let Some(name) = caller.shared_name(path, &mut buffer) else { return Ok(Answer::LetThrough) };
        fs::unlinkat(locate(&self.shared_memory)?, name, AtFlags::empty()).map(|()| Answer::Return(0))
    }
}

/// `target` is as for `kill`: a process, zero for the caller's own, or a group if negative.
fn aimed_at(target: c_int) -> Result<Answer> {
    let own = match target {
        0 => Some(true),
        -1 => Some(false),
        1.. => processes::is_descendant(target),
        _ => processes::is_descendant_group(target.wrapping_neg()),
    };
    if own.ok_or(Errno::SRCH)? { Ok(Answer::LetThrough) } else { Err(Errno::PERM) }
}

impl Caller<'_> {
    /// Copies from the caller's memory, as far as that is mapped.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
        // SAFETY: only `buffer` is written, and the kernel checks the caller's address.
        let length = unsafe { libc::process_vm_readv(self.request.pid as i32, &ours, 1, &theirs, 1, 0) };
        check(length as c_long).map(|length| length as usize)
    }

    fn path<'a>(&self, address: u64, buffer: &'a mut PathBuffer) -> Result<&'a CStr> {
        let length = self.read(address, buffer)?;
        CStr::from_bytes_until_nul(buffer.get(..length).unwrap_or_default()).map_err(|_| Errno::NAMETOOLONG)
    }

    /// The `name` of a path that reads `/dev/shm/name`.
    fn shared_name<'a>(&self, address: u64, buffer: &'a mut PathBuffer) -> Option<&'a CStr> {
        let name = after(self.path(address, buffer).ok()?, b"/dev/shm/")?;
        (!name.to_bytes().contains(&b'/') && name != c"..").then_some(name)
    }

    /// The file that the caller means by the arguments of an `*at` call, or by the descriptor `folder` alone.
    fn file(&self, folder: c_int, path: Option<u64>, flags: c_int) -> Result<OwnedFd> {
        let mut buffer = [0; _];
        let path = path.map(|address| self.path(address, &mut buffer)).transpose()?;
        let path = path.filter(|path| !path.is_empty() || flags & AT_EMPTY_PATH == 0);
        // The C library names a descriptor so, and here "self" would be the keeper.
        let in_proc = path.and_then(|path| after(path, b"/proc/self/"));
        let pid = self.request.pid;
        let start = match folder {
            _ if in_proc.is_some() => Short::new(format_args!("/proc/{pid}")),
            _ if path.is_some_and(|path| path.to_bytes().starts_with(b"/")) => Short::new(format_args!("/")),
            AT_FDCWD => Short::new(format_args!("/proc/{pid}/cwd")),
            _ => Short::new(format_args!("/proc/{pid}/fd/{folder}")),
        };
        let handle = OFlags::PATH | OFlags::CLOEXEC;
        let start = fs::open(start.get(), handle, Mode::empty())?;
        let Some(path) = in_proc.or(path) else { return Ok(start) };
        let follow = if flags & AT_SYMLINK_NOFOLLOW == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
        fs::openat(start, path, handle | follow, Mode::empty())
    }
}

fn after<'a>(path: &'a CStr, prefix: &[u8]) -> Option<&'a CStr> {
    CStr::from_bytes_with_nul(path.to_bytes_with_nul().strip_prefix(prefix)?).ok()
}
