//! Opens and closes windows: the stretches of time in which whatever changes is the agent's doing.
//!
//! Opening saves the index before the ledger says that a window is open, and closing saves the ledger before the
//! index. So after a kill at any point, an open window finds the index as it was when it opened.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    index::{self, Index, Tree},
    is_hidden,
    ledger::{Change, Doubt, Event, Ledger},
    node::{self, Name, Node, Why, absolute, is_within},
    scan::{Limits, Rules, Scan},
};
use crate::{
    files::{create_private_dir, sync_parent},
    permission::{Ignores, Permissions, Repository},
};

const MOST: Limits = Limits { entries: 500_000, mebibytes: 4_096 };
const ORDINARY: Limits = Limits { entries: 60_000, mebibytes: 256 };
/// How many other sessions of a workspace keep their index while they are closed.
const IDLE_INDEXES: usize = 2;

pub struct Recorder {
    pub ledger: Ledger,
    pub permissions: Arc<Permissions>,
    /// Whether a forced rewind has put something of the user's in a backup.
    pub holds_users_work: bool,
    folder: PathBuf,
    /// Whether a workspace of more than ordinary size goes unrecorded, and why this one does.
    optional: bool,
    declined: Option<String>,
    /// Loaded when it is first needed, with the rules from above the workspace.
    index: Option<(Index, Ignores)>,
    /// The prompt whose ignore rules the index has.
    rules_of: Option<String>,
    /// Paths that file tools changed and the index doesn't cover. They are followed from then on.
    followed: BTreeSet<Name>,
}

impl Recorder {
    pub fn open(folder: &Path, permissions: Arc<Permissions>, optional: bool) -> io::Result<Self> {
        let is_new = !folder.exists();
        create_private_dir(folder)?;
        // Another session that is pruning holds the lock for a moment.
        let mut waits = 0..100;
        let ledger = loop {
            match Ledger::open(folder) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && waits.next().is_some() => {
                    thread::sleep(Duration::from_millis(20));
                }
                opened => break opened?,
            }
        };
        if is_new {
            sync_parent(&folder.join("ledger"))?;
        }
        let (holds_users_work, declined, index, rules_of, followed) = Default::default();
        Ok(Self {
            ledger,
            permissions,
            holds_users_work,
            folder: folder.into(),
            optional,
            declined,
            index,
            rules_of,
            followed,
        })
    }

    pub fn open_window(&mut self, prompt: &str, cancel: &CancellationToken) -> io::Result<()> {
        self.close_window(Some(Doubt::Interrupted))?;
        if self.declined.is_none() {
            match self.catch_up(prompt, cancel) {
                Err(error) if self.optional && error.kind() == io::ErrorKind::QuotaExceeded => {
                    self.declined = Some(error.to_string());
                }
                other => other?,
            }
        }
        if let Some(reason) = self.declined.clone() {
            return self.ledger.record(Event::Gap { prompt: prompt.into(), reason });
        }
        self.ledger.record(Event::Opened { prompt: prompt.into(), at: node::file_time() })?;
        self.followed.clone().into_iter().try_for_each(|path| self.note(path))
    }

    /// If the changes can't be found out, that is what is recorded.
    pub fn close_window(&mut self, doubt: Option<Doubt>) -> io::Result<()> {
        let Some(prompt) = self.ledger.window.as_ref().map(|window| window.prompt.clone()) else { return Ok(()) };
        match self.changes(doubt) {
            Ok((changes, tree)) => {
                self.ledger.record(Event::Closed(changes))?;
                self.index()?.0.replace(tree)
            }
            Err(error) => {
                self.ledger.record(Event::Gap { prompt, reason: error.to_string() })?;
                self.index()?.0.clear()
            }
        }
    }

    /// Covers the real path `target`, which a file tool is about to change, whatever the ignore rules say.
    pub fn watch(&mut self, target: &Path) -> io::Result<()> {
        let Some(prompt) = self.ledger.window.as_ref().map(|window| window.prompt.clone()) else { return Ok(()) };
        let permissions = self.permissions.clone();
        let (path, reason) = match target.strip_prefix(&permissions.policy.cwd) {
            Err(_) => (target, "it is outside the workspace"),
            Ok(path) if is_hidden(&permissions.policy, target) => (path, "it is in a hidden place"),
            Ok(path) if path.iter().any(|name| name.eq_ignore_ascii_case(".git")) => (path, Why::Repository.reason()),
            Ok(path) => {
                // The tool makes the folders that are missing.
                let missing = path.ancestors().skip(1).take_while(|it| !permissions.policy.cwd.join(it).exists());
                return [path]
                    .into_iter()
                    .chain(missing)
                    .try_for_each(|it| self.note(it.as_os_str().as_bytes().into()));
            }
        };
        self.ledger.record(Event::Missed { prompt, path: path.to_string_lossy().into(), reason: reason.into() })
    }

    fn note(&mut self, path: Name) -> io::Result<()> {
        let noted = self.ledger.window.as_ref().is_none_or(|window| window.watched.contains_key(&path));
        if noted || index::covers(&self.index()?.0.tree, &path) {
            return Ok(());
        }
        let node = self.look(&path)?;
        self.ledger.record(Event::Watched(path, node))
    }

    fn look(&mut self, path: &[u8]) -> io::Result<Option<Node>> {
        let content = Mutex::new(&mut self.ledger.content);
        match Node::look(&self.permissions.policy.cwd, path, &|digest, bytes| content.lock().put(digest, bytes)) {
            Err(error) if node::is_closed(&error) => Ok(Some(Node::opaque(Why::Unreadable, Default::default()))),
            found => Ok(found?.map(|(node, _)| node)),
        }
    }

    /// Takes in what others have changed since the last window.
    fn catch_up(&mut self, prompt: &str, cancel: &CancellationToken) -> io::Result<()> {
        let rules = match self.rules_of.as_deref() {
            None => Rules::Distrusted,
            Some(known) if known == prompt => Rules::Kept,
            Some(_) => Rules::Reread,
        };
        let (index, _) = self.index()?;
        let is_first = index.tree.is_empty();
        if rules != Rules::Kept && index.is_bloated() {
            index.clear()?;
        }
        if is_first {
            prune(&self.folder);
        }
        let limits = if is_first && self.optional { ORDINARY } else { MOST };
        let tree = self.scan(if is_first { Rules::Distrusted } else { rules }, limits, cancel)?;
        self.index()?.0.replace(tree)?;
        self.rules_of = Some(prompt.into());
        Ok(())
    }

    fn changes(&mut self, doubt: Option<Doubt>) -> io::Result<(Vec<Change>, Tree)> {
        if self.index()?.0.tree.is_empty() {
            return Err(io::Error::other("the copy of the workspace was lost"));
        }
        let tree = self.scan(Rules::Kept, MOST, &CancellationToken::new())?;
        let mut difference = self.index()?.0.difference(&tree);
        let (opened_at, watched) =
            self.ledger.window.as_ref().map(|it| (it.at, it.watched.clone())).unwrap_or_default();
        for (path, before) in &watched {
            let after = self.look(path)?;
            if *before == after {
                difference.nodes.remove(path);
                continue;
            }
            // That is why an ignored folder around it looks changed.
            difference
                .nodes
                .retain(|other, (_, now)| !(is_within(path, other) && matches!(now, Some(Node::Opaque(..)))));
            difference.nodes.insert(path.clone(), (before.clone(), after));
            if !index::covers(&tree, path) {
                self.followed.insert(path.clone());
            }
        }

        let mut changes = Vec::new();
        for (path, (before, after)) in difference.nodes {
            let is_foreign = |it: fs::Metadata| {
                let born = it.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
                let is_old = born.is_some_and(|born| (1..i128::from(opened_at)).contains(&(born.as_nanos() as i128)));
                is_old && !it.is_dir() && it.nlink() == 1 && !difference.inodes.contains(&it.ino())
            };
            let moved_in = after.is_some()
                && !watched.get(&path).is_some_and(Option::is_some)
                && absolute(&self.permissions.policy.cwd, &path).symlink_metadata().is_ok_and(is_foreign);
            for digest in before.iter().chain(&after).filter_map(Node::digest) {
                if !self.ledger.content.has(&digest) {
                    let bytes = self.index()?.0.mirror.get_mut().get(&digest)?;
                    self.ledger.content.put(digest, &bytes)?;
                }
            }
            changes.push(Change { path, before, after, doubt: moved_in.then_some(Doubt::MovedIn).or(doubt) });
        }
        Ok((changes, tree))
    }

    fn scan(&mut self, rules: Rules, limits: Limits, cancel: &CancellationToken) -> io::Result<Tree> {
        let permissions = self.permissions.clone();
        let (Index { tree: known, mirror, .. }, outer) = &*self.index()?;
        let keep = &|digest, bytes: &[u8]| mirror.lock().put(digest, bytes);
        Scan { policy: &permissions.policy, known, outer, rules, limits, keep, cancel }.run()
    }

    fn index(&mut self) -> io::Result<&mut (Index, Ignores)> {
        let policy = &self.permissions.policy;
        let outer = |it: Repository| it.excludes(&policy.env).down_to(&it.root, &policy.cwd, &[".gitignore"]).0;
        let loaded = match self.index.take() {
            Some(loaded) => loaded,
            None => (Index::open(&self.folder)?, Repository::enclosing(&policy.cwd).map(outer).unwrap_or_default()),
        };
        Ok(self.index.insert(loaded))
    }
}

/// Removes the indexes of the workspace's older sessions, or every session would keep a copy of it for good.
fn prune(own: &Path) {
    let siblings = own.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
    let used_at = |folder: &Path| folder.join(index::FILES[0]).metadata().and_then(|it| it.modified()).ok();
    let others = siblings.map(|entry| entry.path()).filter(|folder| folder != own);
    let mut others: Vec<_> = others.filter_map(|folder| Some((used_at(&folder)?, folder))).collect();
    others.sort_unstable();
    for (_, folder) in others.iter().rev().skip(IDLE_INDEXES) {
        if let Ok(ledger) = Ledger::open(folder)
            && ledger.window.is_none()
        {
            index::FILES.iter().for_each(|name| _ = fs::remove_file(folder.join(name)));
        }
    }
}
