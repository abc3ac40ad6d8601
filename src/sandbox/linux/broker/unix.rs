//! Unix sockets where Landlock is too old to say which ones a program may connect to. Python's multiprocessing and
//! many build tools need them, and those of the host must stay out of reach.
//!
//! The program never holds a Unix socket that could connect. `socket` gives it one that is connected already, to
//! nothing. `bind` swaps that for one that listens in a temp folder, and `connect` for one that the keeper has
//! connected to such a listener. So a call that is let through reaches no Unix socket.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_int},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
};

use landlock::AccessFs;
use libc::AT_FDCWD;
use parking_lot::Mutex;
use rustix::{
    fs::{self, AtFlags, OFlags, StatxFlags},
    io::{Errno, Result},
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
};

use super::{Answer, StackCString, caller::Caller, handle_within};
use crate::sandbox::{
    Outcome, Rules,
    linux::{
        files,
        layout::TMP,
        sys::{c_path, locate},
    },
};

/// The table of each temp folder that has a keeper, so that one command reaches the server of another.
static TABLES: Mutex<BTreeMap<PathBuf, Weak<Bound>>> = Mutex::new(BTreeMap::new());

/// The [`identity`] of the latest sockets that were bound for one session. Its keepers share this through the host's
/// memory. A path is no proof, since a host's socket could be moved.
struct Bound {
    sockets: [AtomicU64; 1024],
    count: AtomicUsize,
}

impl Bound {
    /// Runs in the host.
    fn of(temp: PathBuf) -> Arc<Self> {
        let mut tables = TABLES.lock();
        tables.retain(|_, table| table.strong_count() > 0);
        tables.get(&temp).and_then(Weak::upgrade).unwrap_or_else(|| {
            let table = Arc::new(Self { sockets: [const { AtomicU64::new(0) }; _], count: AtomicUsize::new(0) });
            tables.insert(temp, Arc::downgrade(&table));
            table
        })
    }

    fn add(&self, socket: u64) {
        let oldest = self.sockets.get(self.count.fetch_add(1, SeqCst) % self.sockets.len());
        oldest.inspect(|slot| slot.store(socket, SeqCst));
    }

    fn has(&self, socket: u64) -> bool {
        self.sockets.iter().any(|slot| slot.load(SeqCst) == socket)
    }
}

pub struct Unix {
    temp: Option<CString>,
    /// `/tmp`, and whether it is the private one.
    tmp: Option<(CString, Outcome)>,
    abi: u32,
    bound: Arc<Bound>,
}

pub(super) fn create(caller: &Caller, kind: c_int) -> Result<Answer> {
    let flags = OFlags::from_bits_retain(kind as u32);
    let (socket, _) = net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    fs::fcntl_setfl(&socket, flags & OFlags::NONBLOCK)?;
    caller.give(&socket, None, flags).map(Answer::Return)
}

impl Unix {
    pub fn new(rules: &Rules, abi: u32) -> Self {
        Self {
            temp: rules.temp.as_deref().map(c_path),
            tmp: rules.tmp.as_ref().map(|tmp| (c_path(TMP.as_ref()), tmp.mounted.clone())),
            abi,
            bound: Bound::of(rules.temp.clone().unwrap_or_default()),
        }
    }

    /// The folders that may hold the program's sockets.
    fn folders(&self) -> impl Iterator<Item = &CString> {
        let tmp = self.tmp.as_ref().filter(|(_, is_private)| is_private.get());
        self.temp.iter().chain(tmp.map(|(tmp, _)| tmp))
    }

    /// A path to `file`, if it lies in one of those folders, and not in a folder of the host's that is mounted there.
    fn handle_in_folders(&self, file: &OwnedFd) -> Result<StackCString> {
        let mount_of = |file: &OwnedFd| Ok(fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id);
        let mount: Result<u64> = mount_of(file);
        let has_it = |folder: &&CString| mount.is_ok() && locate(folder).and_then(|it| mount_of(&it)) == mount;
        handle_within(file, self.folders().filter(has_it)).ok_or(Errno::ACCESS)
    }

    /// Lets the keeper make sockets only in the temp folders. It has to bind by the program's own path, which the
    /// program may ask for later, and so can't judge a folder that it has opened.
    pub fn confine_keeper(&self) -> Result<()> {
        // Any ruleset forbids moving files between folders, unless it says otherwise.
        let moving = files::rights(self.abi).1 & AccessFs::Refer;
        let ruleset = files::empty_ruleset(moving | AccessFs::MakeSock)?;
        if !moving.is_empty() {
            files::allow_opened(ruleset.as_fd(), locate(c"/")?, moving)?;
        }
        for folder in self.folders() {
            files::allow_opened(ruleset.as_fd(), locate(folder)?, AccessFs::MakeSock.into())?;
        }
        files::restrict(ruleset.as_fd())
    }

    pub(super) fn bind(&self, caller: &Caller, fd: c_int, path: &CStr) -> Result<Answer> {
        let socket = new_socket()?;
        rustix::process::fchdir(caller.file(AT_FDCWD, None, 0)?)?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        // By now the path may lead to another socket.
        let file = caller.file(AT_FDCWD, Some(path), libc::AT_SYMLINK_NOFOLLOW)?;
        self.handle_in_folders(&file)?;
        self.bound.add(identity(&file)?);
        swap(caller, fd, &socket)
    }

    pub(super) fn connect(&self, caller: &Caller, fd: c_int, path: &CStr) -> Result<Answer> {
        let file = caller.file(AT_FDCWD, Some(path), 0)?;
        let handle = self.handle_in_folders(&file)?;
        if !self.bound.has(identity(&file)?) {
            return Err(Errno::ACCESS);
        }
        let socket = new_socket()?;
        net::connect(&socket, &SocketAddrUnix::new(handle.get())?)?;
        swap(caller, fd, &socket)
    }
}

/// Makes a non-blocking socket, so that it can't stall the keeper.
fn new_socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// A hash of the file's device, inode number and time of birth. It is never zero, which is a free slot.
fn identity(file: &OwnedFd) -> Result<u64> {
    let found = fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME)?;
    let (device, birth) = ((found.stx_dev_major, found.stx_dev_minor), found.stx_btime);
    Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one((device, found.stx_ino, birth.tv_sec, birth.tv_nsec)) | 1)
}

/// Puts `socket` in the place of the caller's `fd`, with the flags that this had.
fn swap(caller: &Caller, fd: c_int, socket: &OwnedFd) -> Result<Answer> {
    let mut bytes = [0; 128];
    rustix::io::read(caller.open(format_args!("fdinfo/{fd}"), OFlags::RDONLY)?, &mut bytes)?;
    let line = str::from_utf8(&bytes).ok().and_then(|info| info.lines().find_map(|line| line.strip_prefix("flags:")));
    let flags = line.and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok()).ok_or(Errno::BADF)?;
    let flags = OFlags::from_bits_retain(flags);
    fs::fcntl_setfl(socket, flags & OFlags::NONBLOCK)?;
    caller.give(socket, Some(fd), flags).map(|_| Answer::Return(0))
}
