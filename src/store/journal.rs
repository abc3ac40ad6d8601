//! One session: its history in memory, kept in step with its log.
//!
//! An entry is first staged, which applies it in memory, and then saved. What a failed save could not write
//! stays staged, so that a later one completes it.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use super::{
    Entry, Header, History, Log, Record, Store,
    header::{Time, VERSION},
    locked,
    long_results::LongResults,
    not_found,
    reader::{self, Reader},
    subagent::ParentLink,
    write_buffer::{WriteBuffer, line},
};
use crate::{
    error::{Code, Error, Result},
    message::now,
    task::blocking,
};

pub struct Journal {
    /// `None` for a session in memory.
    log: Option<Arc<dyn Log>>,
    /// Only for a sub-agent.
    link: Option<Box<ParentLink>>,
    buffer: Mutex<WriteBuffer>,
    long_results: Mutex<LongResults>,
    role: Mutex<Role>,
    /// Locked during each use of the log. The flag says whether anything was written since the last sync.
    io: tokio::sync::Mutex<bool>,
}

enum Role {
    Reader,
    Writer {
        save_failed: bool,
    },
    /// This journal was the writer until it lost the lock. No save can succeed any more.
    LockLost(Error),
}

impl Journal {
    fn new(buffer: WriteBuffer, log: Option<Arc<dyn Log>>, link: Option<Box<ParentLink>>) -> Arc<Self> {
        let (buffer, role) = (Mutex::new(buffer), Mutex::new(Role::Reader));
        Arc::new(Self { log, link, buffer, long_results: <_>::default(), role, io: <_>::default() })
    }

    /// A new session, of which nothing is written until it is first saved. With no store it stays in memory.
    pub fn draft(header: Header, store: Option<&dyn Store>) -> Arc<Self> {
        let log = store.map(|store| store.log(&header.id));
        Self::new(WriteBuffer::new(header), log, None)
    }

    /// The journal of the sub-agent that the call `call_id` of `parent` waits for, with what `parent` has saved of it.
    pub fn of_subagent(parent: Arc<Self>, call_id: &str) -> Arc<Self> {
        let (cwd, saved) = parent.read(|history| {
            let open = history.open_calls().iter().find(|open| open.call.id == call_id);
            (history.header().cwd.clone(), open.and_then(|open| open.subagent.clone()))
        });
        let (mut buffer, link) =
            (WriteBuffer::new(Header::new(cwd, None)), ParentLink::new(parent, call_id, saved.is_some()));
        if let Some(saved) = saved {
            let info = std::mem::replace(&mut buffer.history, Arc::unwrap_or_clone(saved)).info;
            buffer.history.info.header = info.header;
        }
        Self::new(buffer, None, Some(Box::new(link)))
    }

    pub async fn create(cwd: PathBuf, store: &dyn Store) -> Result<Arc<Self>> {
        let journal = Self::draft(Header::new(cwd, None), Some(store));
        journal.as_writer(journal.save()).await?;
        Ok(journal)
    }

    pub async fn open(log: Arc<dyn Log>) -> Result<Arc<Self>> {
        let buffer = WriteBuffer::of(Reader::default().catch_up(&*log).await?).ok_or_else(|| not_found(&log.name()))?;
        Ok(Self::new(buffer, Some(log), None))
    }

    /// The newest session of `cwd`, or else a new one.
    pub async fn continue_recent(cwd: PathBuf, store: &dyn Store) -> Result<Arc<Self>> {
        match super::list(store, &cwd).await?.first() {
            Some(newest) => Self::open(store.find(newest)).await,
            None => Self::create(cwd, store).await,
        }
    }

    pub fn log(&self) -> Option<&Arc<dyn Log>> {
        self.log.as_ref()
    }

    pub fn read<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&self.buffer.lock().history)
    }

    /// Roughly the bytes of the history, which is the most memory that it takes.
    pub fn size(&self) -> u64 {
        let buffer = self.buffer.lock();
        if buffer.is_draft() { buffer.history.weight() } else { buffer.position.bytes }
    }

    /// Whether nothing of it has been written.
    pub fn is_draft(&self) -> bool {
        self.buffer.lock().is_draft()
    }

    /// Whether the log exists, in today's format.
    pub fn is_current(&self) -> bool {
        let buffer = self.buffer.lock();
        !buffer.is_draft() && !buffer.is_old()
    }

    /// Whether a save failed that a later one can complete.
    pub fn has_pending_save(&self) -> bool {
        matches!(*self.role.lock(), Role::Writer { save_failed: true })
    }

    /// Fails unless it is the writer, as far as it knows.
    pub fn check_writer(&self) -> Result<()> {
        match &*self.role.lock() {
            Role::Writer { .. } => Ok(()),
            Role::LockLost(why) => Err(why.clone()),
            Role::Reader => Err(Error::closed()),
        }
    }

    /// Becomes the one writer, and reads what others appended meanwhile.
    pub async fn acquire(&self) -> Result<()> {
        let _io = self.io.lock().await;
        if self.acquire_if_reader().await? {
            return Ok(());
        }
        Err(locked(&self.log.as_ref().map_or_else(|| self.read(|h| h.header().id.clone()), |log| log.name())))
    }

    async fn acquire_if_reader(&self) -> Result<bool> {
        if !matches!(*self.role.lock(), Role::Reader) {
            return Ok(false);
        }
        if let Some(log) = &self.log {
            // A session that was dropped without being closed left its long results in the file.
            self.load_long_results().await;
            log.lock().await?;
            if let Err(error) = self.refresh(&**log).await {
                log.unlock();
                log.unlocked().await;
                return Err(error);
            }
        }
        *self.role.lock() = Role::Writer { save_failed: false };
        Ok(true)
    }

    async fn refresh(&self, log: &dyn Log) -> Result<()> {
        let (mut bookmark, created_at) = {
            let buffer = self.buffer.lock();
            (buffer.bookmark(), buffer.history.header().created_at)
        };
        // It may have been deleted since, and another made under the same key.
        if bookmark.is_some() && reader::header(log).await?.created_at != created_at {
            bookmark = None;
        }
        match WriteBuffer::of(bookmark.unwrap_or_default().catch_up(log).await?) {
            Some(buffer) => *self.buffer.lock() = buffer,
            None if self.is_draft() => {}
            None => return Err(not_found(&log.name())),
        }
        Ok(())
    }

    /// Lets another writer in. The history stays whole, and no longer needs the log.
    pub fn release(&self) {
        std::mem::take(&mut *self.long_results.lock()).load();
        self.unlock();
    }

    /// Does the slow part of `release` on another thread.
    pub async fn load_long_results(&self) {
        let results = std::mem::take(&mut *self.long_results.lock());
        if results.is_any_in_file() {
            _ = blocking(move || {
                results.load();
                Ok(())
            })
            .await;
        }
    }

    /// Fails if the system could not read a long result back since the last call, so that a note took its place.
    pub fn check_reads(&self) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let error = log.source().and_then(|source| source.take_read_error());
        error.map_or(Ok(()), |error| Err(Error::io("read a tool result back from", log.name().as_ref(), &error)))
    }

    /// Lets another writer in. Long results stay in the file, which they keep open.
    pub fn unlock(&self) {
        let mut role = self.role.lock();
        if !matches!(std::mem::replace(&mut *role, Role::Reader), Role::Reader) {
            self.log.iter().for_each(|log| log.unlock());
        }
    }

    /// Waits until the last `release` has taken effect.
    pub async fn released(&self) {
        if let Some(log) = &self.log {
            log.unlocked().await;
        }
    }

    pub(super) async fn as_writer(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        self.acquire().await?;
        let done = work.await;
        self.release();
        self.released().await;
        done
    }

    pub fn stage(&self, entry: impl Into<Entry>) {
        let mut entry = entry.into();
        let has_file = || !self.is_draft() && self.log.as_ref().is_some_and(|log| log.path().is_some());
        if matches!(entry, Entry::Message(_)) && has_file() {
            self.long_results.lock().take_from(&mut entry);
        }
        let mut buffer = self.buffer.lock();
        self.link.iter().for_each(|link| link.pass_on(entry.clone()));
        if self.log.is_some() { buffer.stage(entry) } else { buffer.history.apply(entry) }
    }

    /// Writes what is staged. It then survives the death of this process.
    pub async fn save(&self) -> Result<()> {
        let keeper = self.link.as_ref().map_or(self, |link| &link.parent);
        keeper.write(&mut *keeper.io.lock().await, false).await
    }

    /// Writes what is staged and syncs it. It then survives a loss of power.
    pub async fn commit(&self) -> Result<()> {
        self.write(&mut *self.io.lock().await, true).await
    }

    async fn write(&self, unsynced: &mut bool, durable: bool) -> Result<()> {
        let Some(log) = self.log.as_deref() else { return Ok(()) };
        self.check_writer()?;
        let written = async {
            *unsynced |= self.append(log, durable).await?;
            if durable && *unsynced {
                log.sync().await?;
                *unsynced = false;
            }
            Ok::<_, Error>(())
        };
        let (next, outcome) = match written.await {
            Ok(()) => (Role::Writer { save_failed: false }, Ok(())),
            Err(error) if matches!(error.code, Code::SessionLocked | Code::SessionNotFound) => {
                (Role::LockLost(error.clone()), Err(error))
            }
            Err(error) => {
                let cause = error.message.trim_end_matches('.');
                let message = format!("{cause}. The messages are still in memory: fix the cause, then call flush().");
                (Role::Writer { save_failed: true }, Err(Error { code: Code::SaveFailed, message, ..error }))
            }
        };
        let mut role = self.role.lock();
        // It may have been released meanwhile.
        if matches!(*role, Role::Writer { .. }) {
            *role = next;
        }
        outcome
    }

    /// Appends the staged lines to `log`. Returns false if there were none.
    async fn append(&self, log: &dyn Log, with_summary: bool) -> Result<bool> {
        let (at, lines, mut info) = {
            let mut buffer = self.buffer.lock();
            if with_summary || buffer.is_old() {
                buffer.summarise();
            }
            (buffer.position, buffer.unsaved(), buffer.history.info.clone())
        };
        if lines.is_empty() {
            return Ok(false);
        }
        if info.header.version == VERSION {
            let source = log.source();
            if source.as_ref().is_some_and(|source| source.is_overwritten()) {
                let message = format!("Another program overwrote session {} while it was open.", log.name());
                return Err(Error::new(Code::SessionLocked, message));
            }
            log.append(at, &lines, &info).await?;
            source.inspect(|source| self.long_results.lock().leave_in(source, at.bytes, &lines));
            self.buffer.lock().saved(&lines);
        } else {
            // Version 3 reads all that version 2 wrote, so only the header changes.
            info.header.version = VERSION;
            let length = log.rewrite(line(&info.header), at, lines.clone()).await?;
            let mut buffer = self.buffer.lock();
            buffer.saved(&lines);
            (buffer.position.bytes, buffer.history.info.header.version) = (length, VERSION);
        }
        Ok(true)
    }

    /// Durably saves the record that `change` derives from the history, taking the lock briefly if the session is not
    /// open. A draft keeps the record in memory until its first prompt.
    pub async fn amend(&self, change: impl FnOnce(&History) -> Option<Record>) -> Result<()> {
        let mut io = self.io.lock().await;
        let borrowed = self.acquire_if_reader().await?;
        self.check_writer()?;
        let mut written = Ok(());
        if let Some(record) = self.read(change) {
            self.stage(record);
            if !self.is_draft() {
                written = self.write(&mut io, true).await;
            }
        }
        if borrowed {
            self.release();
            self.released().await;
        }
        written
    }

    /// Records a change of settings.
    pub async fn record(&self, record: Record) -> Result<()> {
        self.amend(|_| Some(record)).await
    }

    pub async fn set_pinned(&self, pinned: bool) -> Result<()> {
        let record = Record::Pin { pinned_at: pinned.then(|| Time(now())) };
        self.amend(|history| (history.header().pinned_at.is_some() != pinned).then_some(record)).await
    }

    /// Marks the session read if it has no more than `seen` messages. With no `seen`, marks it unread.
    pub async fn mark(&self, seen: Option<usize>) -> Result<()> {
        self.amend(|history| {
            let unread = seen.is_none_or(|seen| seen < history.messages.len() && history.header().unread);
            (history.header().unread != unread).then_some(Record::Unread { unread })
        })
        .await
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.unlock();
    }
}
