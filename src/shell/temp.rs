//! A private folder that is removed when dropped, when the host exits or, if that is killed, by the next host.
//!
//! The folders of one process share a [`Root`], which it keeps locked. A lock dies with its holder, so a root that can
//! be locked is a dead host's. A lock on each folder would cost a descriptor for each session.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{Component, Path, PathBuf},
    sync::{Arc, LazyLock, Once, Weak},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{
    error::{Error, Result},
    sandbox::{
        Outcome, Overlay, at_exit,
        os::{self, Stat, host_name},
    },
};

/// The roots to remove at exit: a script that never disposes of its session runs no destructor. `None` once the host
/// is exiting: other threads still run then, and a folder that one made would stay.
static LIVE: Mutex<Option<BTreeSet<PathBuf>>> = Mutex::new(Some(BTreeSet::new()));

/// The latest root in each folder that has been swept.
static ROOTS: Mutex<BTreeMap<PathBuf, Weak<Root>>> = Mutex::new(BTreeMap::new());
/// The most entries in `ROOTS`. It needs a limit because a host may give each session its own `TMPDIR`.
const MAX_REMEMBERED: usize = 256;

/// How a root's name starts. It stands for this machine, because a lock may not show on others that share the folder.
static PREFIX: LazyLock<String> = LazyLock::new(|| format!("loop-{}-", hex::encode(&Sha256::digest(host_name())[..3])));

pub struct TempFolder {
    root: Arc<Root>,
    folder: PathBuf,
    /// For the program's temporary files.
    pub temp: PathBuf,
    pub shared_memory: PathBuf,
    /// For what the host writes and the program may read.
    pub output: PathBuf,
    /// Whether the latest sandbox had [`Self::tmp`] mounted at `/tmp`.
    pub is_at_tmp: Mutex<Option<bool>>,
}

struct Root {
    path: PathBuf,
    lock: File,
}

impl TempFolder {
    pub fn new(parent: &Path) -> Result<Self> {
        let create = || -> io::Result<Self> {
            let root = Root::within(os::canonical(parent)?)?;
            let live = LIVE.lock();
            live.as_ref().ok_or_else(exiting)?;
            // A short name, because the path of a Unix socket in there may have only about 100 bytes.
            let folder = tempfile::Builder::new().prefix("").rand_bytes(4).tempdir_in(&root.path)?;
            let [temp, shared_memory, output] = ["tmp", "shm", "output"].map(|name| folder.path().join(name));
            [&temp, &shared_memory, &output].into_iter().try_for_each(fs::create_dir)?;
            Ok(Self { root, folder: folder.keep(), temp, shared_memory, output, is_at_tmp: Mutex::default() })
        };
        create().map_err(|error| Error::io("create a temporary folder in", parent, &error))
    }

    /// The folder that commands see as `/tmp`, where that can be mounted.
    pub fn tmp(&self) -> PathBuf {
        self.temp.join(".tmp")
    }

    /// Where an overlay keeps what commands write to the absolute `path`.
    pub fn changes_to(&self, path: &Path) -> PathBuf {
        let names = path.components().skip_while(|part| matches!(part, Component::Prefix(_) | Component::RootDir));
        self.folder.join("changes").join(PathBuf::from_iter(names))
    }

    pub fn overlay(&self, folder: PathBuf) -> Overlay {
        Overlay { changes: self.changes_to(&folder), folder, work: self.folder.clone(), mounted: Outcome::default() }
    }

    /// The path of a file with this content, which no command can change.
    pub fn constant(&self, name: &str, content: &str) -> Result<PathBuf> {
        let file = self.folder.join(name);
        if !file.exists() {
            fs::write(&file, content).map_err(|error| Error::io("write", &file, &error))?;
        }
        Ok(file)
    }

    /// Whether the folder is intact. A cleaner of old temporary files may have removed parts of it.
    pub fn is_whole(&self) -> bool {
        [&self.temp, &self.shared_memory, &self.output].iter().all(|folder| folder.is_dir())
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        // An unused `/tmp` holds only the empty places of mounts.
        let mount_points = fs::read_dir(self.tmp()).into_iter().flatten().flatten().take(8);
        mount_points.filter(|_| !self.tmp().is_symlink()).for_each(|entry| _ = fs::remove_dir(entry.path()));
        _ = fs::remove_dir(self.tmp());
        let is_small = fs::remove_dir(&self.temp).is_ok() && !self.changes_to(Path::new("/")).exists();
        let (folder, root) = (std::mem::take(&mut self.folder), Arc::clone(&self.root));
        let clear = move || {
            os::remove_tree(&folder);
            drop(root);
        };
        // A build can leave any number of files in there, and this may be the JavaScript thread.
        if is_small { clear() } else { _ = thread::Builder::new().spawn(clear) }
    }
}

impl Root {
    fn within(parent: PathBuf) -> io::Result<Arc<Self>> {
        let mut roots = ROOTS.lock();
        match roots.get(&parent).map(Weak::upgrade) {
            Some(Some(root)) if root.is_there() => return Ok(root),
            Some(_) => {}
            None => {
                let parent = parent.clone();
                _ = thread::Builder::new().name("loop-sweep".into()).spawn(move || sweep(&parent));
            }
        }
        if roots.len() >= MAX_REMEMBERED {
            roots.retain(|_, root| root.strong_count() > 0);
        }
        let root = Arc::new(Self::new(&parent)?);
        roots.insert(parent, Arc::downgrade(&root));
        Ok(root)
    }

    fn new(parent: &Path) -> io::Result<Self> {
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| at_exit(remove_all));
        let mut live = LIVE.lock();
        let live = live.as_mut().ok_or_else(exiting)?;
        let folder = os::private_temp_folder(&PREFIX, parent)?;
        let lock = os::hold_folder(folder.path())?;
        live.insert(folder.path().to_owned());
        Ok(Self { path: folder.keep(), lock })
    }

    /// Whether the root's path still names this folder. After a cleaner removes it, anyone may take the name.
    fn is_there(&self) -> bool {
        let identity = |found: io::Result<Stat>| found.ok().map(|found| found.identity());
        identity(Stat::at(&self.path)).is_some_and(|named| Some(named) == identity(Stat::of(&self.lock)))
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        if self.is_there() {
            os::remove_tree(&self.path);
        }
        LIVE.lock().iter_mut().for_each(|live| _ = live.remove(&self.path));
    }
}

fn exiting() -> io::Error {
    io::Error::other("the process is exiting")
}

/// Removes the roots that this user's dead hosts have left in `parent`.
fn sweep(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let roots = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    for path in roots.map(|entry| entry.path()) {
        // An empty one may be new, and about to be locked.
        let was_used = || fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_some());
        if was_used() && os::is_abandoned(&path) {
            os::remove_tree(&path);
        }
    }
}

extern "C" fn remove_all() {
    // Windows has ended all other threads by now, and one of them may have held the lock.
    let live = LIVE.try_lock_for(Duration::from_secs(5)).and_then(|mut live| live.take());
    live.iter().flatten().for_each(|root| os::remove_tree(root));
}
