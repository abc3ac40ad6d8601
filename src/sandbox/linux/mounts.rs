//! The sandbox's namespaces and mounts. The host plans them (`layout`), and the keeper enters them.

use std::{
    ffi::{CStr, CString, c_int},
    mem::ManuallyDrop,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use landlock::AccessFs;
use rustix::{
    fs::{CWD, FileType, Mode, OFlags},
    io::{Errno, Result},
    mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change},
    net::{AddressFamily, SocketFlags, SocketType},
    process::{Pid, getegid, geteuid},
};

use super::{
    files,
    layout::{Entry, Kind, Layout, Mount, SHARED_MEMORY, TMP},
    sys::{c_path, check, locate},
};
use crate::sandbox::Rules;

pub struct Mounts {
    layout: Layout,
    /// The lines for `uid_map` and `gid_map`, unless the host writes those: see [`map_all_ids`].
    own_ids: Option<[String; 2]>,
    network: bool,
    /// Whether the keeper starts in user and network namespaces that an earlier one has set up.
    joins: bool,
    /// Whether the keeper changes files for the program, for which it needs to see the program in `/proc`.
    keeper_writes: bool,
    /// The private mounts that hold a place where it does. Landlock's rights on those would reach that place.
    left_to_keeper: Vec<CString>,
    abi: u32,
}

impl Mounts {
    pub fn new(rules: &Rules, abi: u32, all_ids: bool, joins: bool, keeper_writes: bool) -> Self {
        let own_ids = (!all_ids).then(|| [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("{id} {id} 1")));
        let private = [TMP, SHARED_MEMORY].map(Path::new).into_iter();
        let left_to_keeper = private.filter(|folder| keeper_writes && rules.writes_under(folder)).map(c_path).collect();
        Self {
            layout: Layout::new(rules, keeper_writes),
            keeper_writes,
            left_to_keeper,
            own_ids,
            network: rules.network,
            joins,
            abi,
        }
    }

    pub fn needs_all_ids(&self) -> bool {
        self.own_ids.is_none() && !self.joins
    }

    pub fn clone_flags(&self) -> c_int {
        let network = if self.network { 0 } else { libc::CLONE_NEWNET };
        let shared = if self.joins { 0 } else { libc::CLONE_NEWUSER | network };
        libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | shared
    }

    /// Sets up the namespaces. It fails where one can be made but not used, as under Ubuntu's AppArmor policy.
    pub fn enter(&self) -> Result<()> {
        if let Some([user, group]) = self.own_ids.as_ref().filter(|_| !self.joins) {
            let files =
                [(c"/proc/self/setgroups", "deny"), (c"/proc/self/uid_map", user), (c"/proc/self/gid_map", group)];
            for (file, text) in files {
                let file = rustix::fs::open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                rustix::io::write(file, text.as_bytes())?;
            }
        }
        // Propagation is turned off before any mount, so that none reaches the host.
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        copy_tree(c"/dev/null")?;
        if self.keeper_writes {
            mount_proc()?;
        }
        if self.network || self.joins { Ok(()) } else { raise_loopback() }
    }

    pub fn apply(&mut self, ruleset: BorrowedFd<'_>) -> Result<()> {
        let Layout { mounts, placeholders, root_is_writable, shares_tmp } = &mut self.layout;
        let (read, write) = files::rights(self.abi);
        let inert = MountFlags::NOSUID | MountFlags::NODEV;
        let read_only = |path: &CStr| seal(copy_tree(path)?, libc::AT_RECURSIVE, 0);
        for Mount { path, kind, tree, .. } in mounts.iter_mut() {
            let copy = match kind {
                Kind::Writable => Some(copy_tree(path)?),
                Kind::ReadOnly => Some(read_only(path)?),
                Kind::StandIn(substitute) => Some(read_only(substitute)?),
                Kind::Tmp(folder, _) => Some(copy_tree(folder)?),
                // It fails before Linux 5.11, or if the temp folder is itself on an overlay, as in a container.
                Kind::Overlay { options, mounted, .. } => {
                    mounted.set(mount(c"overlay", path.as_c_str(), c"overlay", inert, options.as_c_str()).is_ok());
                    Some(if mounted.get() { copy_tree(path)? } else { read_only(path)? })
                }
                Kind::HiddenFile | Kind::HiddenFolder | Kind::SharedMemory => None,
            };
            *tree = copy.map(ManuallyDrop::new);
        }
        if !*root_is_writable {
            seal(locate(c"/")?, libc::AT_RECURSIVE, 0)?;
        }
        for Mount { path, kind, way, tree } in mounts.iter_mut() {
            way.iter().try_for_each(make)?;
            let path = path.as_c_str();
            let tree = match kind {
                // Made one at a time, since each takes a descriptor and there may be thousands. Opening a device on a
                // `nodev` mount is refused, so the file doesn't just seem empty.
                Kind::HiddenFile => Some(seal(copy_tree(c"/dev/null")?, 0, libc::MOUNT_ATTR_NODEV)?),
                _ => tree.take().map(ManuallyDrop::into_inner),
            };
            if let Some(tree) = tree {
                let by_handle = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
                rustix::mount::move_mount(tree, c"", locate(path)?, c"", by_handle)?;
            } else {
                let mode = if matches!(kind, Kind::SharedMemory) { c"mode=1777" } else { c"mode=0111" };
                mount(c"tmpfs", path, c"tmpfs", inert, mode)?;
            }
            let is_left_to_keeper = self.left_to_keeper.iter().any(|folder| folder.as_c_str() == path);
            let write = if is_left_to_keeper { files::while_keeper_writes(self.abi) } else { write };
            match kind {
                Kind::SharedMemory => files::allow_opened(ruleset, locate(path)?, write)?,
                Kind::Overlay { mounted, .. } if mounted.get() => files::allow_opened(ruleset, locate(path)?, write)?,
                Kind::Tmp(_, mounted) => {
                    let has_own_sockets = !*shares_tmp && self.abi >= files::SCOPES_SOCKETS;
                    let rights = if has_own_sockets { write | AccessFs::ResolveUnix } else { write };
                    files::allow_opened(ruleset, locate(path)?, rights)?;
                    mounted.set(true);
                }
                _ => {}
            }
        }
        placeholders.iter().for_each(|placeholder| _ = make(placeholder));
        for cover in mounts.iter().filter(|mount| matches!(mount.kind, Kind::HiddenFolder)) {
            seal(locate(&cover.path)?, 0, 0)?;
        }
        // Some containers refuse these two. The host's then stay in view, and Landlock keeps them closed.
        if self.keeper_writes || mount_proc().is_ok() {
            files::allow_opened(ruleset, locate(c"/proc")?, read)?;
        }
        if mount(c"devpts", c"/dev/pts", c"devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666").is_ok() {
            files::allow_opened(ruleset, locate(c"/dev/pts")?, write)?;
            _ = rustix::mount::mount_bind(c"/dev/pts/ptmx", c"/dev/ptmx");
            _ = locate(c"/dev/pts/ptmx").and_then(|ptmx| files::allow_opened(ruleset, ptmx, files::on_file(write)));
        }
        Ok(())
    }
}

/// Gives every user and group its own number in the namespace of `keeper`. A capability there counts only for the
/// files of those that have one, and only root, from outside, may map more than itself.
pub fn map_all_ids(keeper: Pid) -> std::io::Result<()> {
    for name in ["uid_map", "gid_map"] {
        let ours = std::fs::read_to_string(format!("/proc/self/{name}"))?;
        let same = |line: &str| {
            let mut fields = line.split_whitespace();
            let (first, count) = (fields.next()?, fields.nth(1)?);
            Some(format!("{first} {first} {count}\n"))
        };
        std::fs::write(
            format!("/proc/{}/{name}", keeper.as_raw_pid()),
            ours.lines().filter_map(same).collect::<String>(),
        )?;
    }
    Ok(())
}

/// `hidepid` hides the keeper, whose command line is the host's.
fn mount_proc() -> Result<()> {
    mount(
        c"proc",
        c"/proc",
        c"proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::RDONLY,
        c"hidepid=ptraceable",
    )
}

fn make((path, entry): &(CString, Entry)) -> Result<()> {
    let path = path.as_c_str();
    let made = match entry {
        Entry::Passage => rustix::fs::mkdir(path, Mode::XUSR),
        Entry::ClosedFolder => rustix::fs::mkdir(path, Mode::empty()),
        Entry::ClosedFile => rustix::fs::mknodat(CWD, path, FileType::RegularFile, Mode::empty(), 0),
        Entry::Link(target) => rustix::fs::symlink(target.as_c_str(), path),
    };
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

/// A copy of the mounts at and under `path`, not yet attached anywhere.
fn copy_tree(path: &CStr) -> Result<OwnedFd> {
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    rustix::mount::open_tree(locate(path)?, c"", copy | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE)
}

/// Makes `mount` read-only, and sets the attributes `also`.
fn seal(mount: OwnedFd, flags: c_int, also: u64) -> Result<OwnedFd> {
    // The fields of `mount_attr`: those to set, those to clear, the propagation and a user namespace.
    let attributes = [libc::MOUNT_ATTR_RDONLY | also, 0, 0, 0];
    let (fd, flags, size) = (mount.as_fd().as_raw_fd(), flags | libc::AT_EMPTY_PATH, size_of_val(&attributes));
    // SAFETY: both pointers outlive the call, and `size` is that of `attributes`.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, attributes.as_ptr(), size) })?;
    Ok(mount)
}

fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and it outlives the call that reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)).map(drop)
    }
}
