//! The small calls to the operating system that differ between Unix and Windows, under one name each.
//!
//! This imports nothing else of Loop's, so every module may use it, the leaves too.

#[cfg(unix)]
pub mod firmlink;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::{fs, path::Path};

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    RegularFile,
    Directory,
    /// On Windows, a junction is one too.
    Symlink,
    Other,
}

impl FileType {
    /// The bits of a mode that give the kind of file. They are the same on every Unix.
    const MASK: u32 = 0o170_000;
    const FILE: u32 = 0o100_000;
    const FOLDER: u32 = 0o040_000;
    const LINK: u32 = 0o120_000;

    pub fn of_mode(mode: u32) -> Self {
        match mode & Self::MASK {
            Self::FILE => Self::RegularFile,
            Self::FOLDER => Self::Directory,
            Self::LINK => Self::Symlink,
            _ => Self::Other,
        }
    }
}

/// What the system says of a file. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub size: u64,
    pub modified: i64,
    /// When its content, name or mode last changed.
    pub changed: i64,
    /// The kind and the permissions. On Windows, it is made up from the kind and the read-only attribute.
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

impl Stat {
    pub fn kind(&self) -> FileType {
        FileType::of_mode(self.mode)
    }

    /// What tells one file from another.
    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

/// Removes the folder `top` with all that is in it, as far as this user may.
pub fn remove_tree(top: &Path) {
    if fs::remove_dir_all(top).is_err() {
        // Some tools, such as Go's, leave folders that even their owner may not write.
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            _ = set_mode(&folder, 0o700);
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()));
        }
        _ = fs::remove_dir_all(top);
    }
}
