//! A private folder that is removed when dropped or, failing that, when the host exits.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Once,
    thread,
};

use parking_lot::Mutex;

use crate::error::{Error, Result};

/// A script that never disposes of its session runs no destructor. `None` once the host is exiting: other threads
/// still run then, and a folder that one made would stay.
static LIVE: Mutex<Option<BTreeSet<PathBuf>>> = Mutex::new(Some(BTreeSet::new()));

pub struct Scratch {
    root: PathBuf,
    /// For the program's temporary files.
    pub temp: PathBuf,
    pub shared_memory: PathBuf,
    /// For what the host writes and the program may read.
    pub output: PathBuf,
}

impl Scratch {
    pub fn new(parent: &Path) -> Result<Self> {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function, and the C library runs it before it unloads this code.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(remove_all) });
        let create = || -> io::Result<Self> {
            let mut live = LIVE.lock();
            let folders = live.as_mut().ok_or_else(|| io::Error::other("the process is exiting"))?;
            let private = fs::Permissions::from_mode(0o700);
            let root = tempfile::Builder::new().prefix("loop-").permissions(private).tempdir_in(parent.canonicalize()?);
            let root = root?.keep();
            folders.insert(root.clone());
            let [temp, shared_memory, output] = ["tmp", "shm", "output"].map(|name| root.join(name));
            let created = [&temp, &shared_memory, &output].into_iter().try_for_each(fs::create_dir);
            drop(live);
            let scratch = Self { root, temp, shared_memory, output };
            created.map(|()| scratch)
        };
        create().map_err(|error| Error::io("create a temporary folder in", parent, &error))
    }

    /// False once a cleaner of old temporary files has been at it.
    pub fn is_whole(&self) -> bool {
        [&self.temp, &self.shared_memory, &self.output].iter().all(|folder| folder.is_dir())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let root = std::mem::take(&mut self.root);
        // A build can leave any number of files in there, and this may be the JavaScript thread.
        if fs::remove_dir(&self.temp).is_ok() {
            remove(&root);
        } else {
            _ = thread::Builder::new().spawn(move || remove(&root));
        }
    }
}

extern "C" fn remove_all() {
    let live = LIVE.lock().take();
    live.iter().flatten().for_each(|root| remove(root));
}

fn remove(root: &Path) {
    if fs::remove_dir_all(root).is_err() {
        // Some tools, such as Go's, leave folders that even their owner may not write.
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()));
        }
        _ = fs::remove_dir_all(root);
    }
    LIVE.lock().iter_mut().for_each(|live| _ = live.remove(root));
}
