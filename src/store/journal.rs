//! One session: its history in memory, kept in step with its log.
//!
//! An entry is first staged, which applies it in memory, and then saved. What a failed save could not write
//! stays staged, so that a later one completes it.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use super::{
    Entry, Header, History, Log, Position, Record, Store,
    header::{OLDEST_VERSION, Time, VERSION},
    locked, not_found,
    reader::{Reader, records_of_old_header},
};
use crate::{
    error::{Code, Error, Result},
    json,
    message::now,
};

/// How far back from the end of a file a listing may have to read to find a summary, give or take a message.
const SUMMARY_EVERY_BYTES: usize = 256 << 10;

pub struct Journal {
    /// `None` for a session in memory.
    log: Option<Arc<dyn Log>>,
    state: Mutex<State>,
    /// Held for as long as the log is in use.
    io: tokio::sync::Mutex<()>,
}

struct State {
    history: History,
    position: Position,
    /// The header as it will be written, until it is.
    new_header: Option<Header>,
    staged: Vec<u8>,
    bytes_since_summary: usize,
    unsynced: bool,
    save_failed: bool,
    has_writer: bool,
}

impl State {
    fn stage(&mut self, entry: Entry) {
        let start = self.staged.len();
        match (&mut self.new_header, &entry) {
            (Some(header), Entry::Record(Record::Model { model })) => header.model = Some(model.clone()),
            (Some(header), Entry::Record(Record::Preset { permission_preset })) => {
                header.permission_preset = Some(*permission_preset);
            }
            _ => self.staged.extend(line(&entry)),
        }
        self.bytes_since_summary += self.staged.len() - start;
        self.history.apply(entry);
    }

    fn stage_summary(&mut self) {
        self.stage(Record::Summary(self.history.info.summary()).into());
        self.bytes_since_summary = 0;
    }

    /// Takes over what `reader` read, if it found a session.
    fn adopt(&mut self, reader: Reader) {
        let Some(history) = reader.history else { return };
        (self.history, self.position, self.new_header) = (history, reader.position, None);
        self.staged.clear();
        if self.history.header().version == OLDEST_VERSION {
            records_of_old_header(self.history.header()).into_iter().for_each(|entry| self.stage(entry));
        }
    }
}

impl Journal {
    /// A new session, of which nothing is written until it is first saved. With no store it stays in memory.
    pub fn draft(header: Header, store: Option<&dyn Store>) -> Arc<Self> {
        let log = store.map(|store| store.log(&header.id));
        Self::with_log(header, log)
    }

    fn with_log(header: Header, log: Option<Arc<dyn Log>>) -> Arc<Self> {
        let state = State {
            history: History::new(header.clone()),
            position: Position::default(),
            new_header: Some(header),
            staged: Vec::new(),
            bytes_since_summary: 0,
            unsynced: false,
            save_failed: false,
            has_writer: false,
        };
        Arc::new(Self { log, state: Mutex::new(state), io: tokio::sync::Mutex::default() })
    }

    pub async fn create(cwd: PathBuf, store: &dyn Store) -> Result<Arc<Self>> {
        let journal = Self::draft(Header::new(cwd, None), Some(store));
        journal.as_writer(journal.save()).await?;
        Ok(journal)
    }

    pub async fn open(log: Arc<dyn Log>) -> Result<Arc<Self>> {
        let reader = Reader::default().catch_up(&*log).await?;
        let header = reader.history.as_ref().ok_or_else(|| not_found(&log.name()))?.header().clone();
        let journal = Self::with_log(header, Some(log));
        journal.state.lock().adopt(reader);
        Ok(journal)
    }

    /// The newest session of `cwd`, or else a new one.
    pub async fn continue_recent(cwd: PathBuf, store: &dyn Store) -> Result<Arc<Self>> {
        match super::list(store, &cwd).await?.first() {
            Some(newest) => Self::open(store.find(newest)).await,
            None => Self::create(cwd, store).await,
        }
    }

    /// A new session beside the one in `log`, with its first `message_count` messages, or all of them.
    pub async fn fork(log: Arc<dyn Log>, message_count: Option<usize>) -> Result<Arc<Self>> {
        let reader = Reader { message_limit: message_count, entries: Some(Vec::new()), ..Reader::default() };
        let Reader { history, entries, .. } = reader.catch_up(&*log).await?;
        let source = history.ok_or_else(|| not_found(&log.name()))?;
        let (old, count) = (source.header(), source.messages.len());
        if message_count.is_some_and(|wanted| wanted > count) {
            return Err(Error::invalid(format!("Invalid atMessage: the session has only {count} messages.")));
        }
        let header = Header {
            model: old.model.clone(),
            permission_preset: old.permission_preset,
            title: old.title.clone(),
            ..Header::new(old.cwd.clone(), None)
        };
        let journal = Self::draft(header, Some(&*log.store()));
        let inherited = if old.version == OLDEST_VERSION { records_of_old_header(old) } else { Vec::new() };
        let entries = entries.into_iter().flatten().chain(inherited).filter(move |entry| match entry {
            Entry::Record(Record::Summary(_) | Record::Pin { .. }) => false,
            Entry::Record(Record::Compaction(compaction)) => compaction.first_kept_message_index <= count,
            _ => true,
        });
        // The source's open calls are the source's to run.
        let tool_call_ids: Vec<_> = source.open_calls().iter().map(|open| open.call.id.clone()).collect();
        let started = (!tool_call_ids.is_empty()).then(|| Record::ToolsStarted { tool_call_ids }.into());
        let copy = journal.clone();
        crate::task::blocking(move || {
            entries.chain(started).for_each(|entry| copy.stage(entry));
            Ok(())
        })
        .await?;
        journal.as_writer(journal.commit()).await?;
        Ok(journal)
    }

    pub fn log(&self) -> Option<&Arc<dyn Log>> {
        self.log.as_ref()
    }

    pub fn read<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&self.state.lock().history)
    }

    /// Whether nothing of it has been written.
    pub fn is_draft(&self) -> bool {
        self.state.lock().new_header.is_some()
    }

    /// Whether the log exists, in today's format.
    pub fn is_current(&self) -> bool {
        let state = self.state.lock();
        state.new_header.is_none() && state.history.header().version == VERSION
    }

    /// Whether a save failed, and none has succeeded since.
    pub fn has_pending_save(&self) -> bool {
        self.state.lock().save_failed
    }

    /// Becomes the one writer, and reads what others appended meanwhile.
    pub async fn acquire(&self) -> Result<()> {
        let _io = self.io.lock().await;
        self.acquire_under_io().await
    }

    async fn acquire_under_io(&self) -> Result<()> {
        if self.state.lock().has_writer {
            return Err(locked(
                &self.log.as_ref().map_or_else(|| self.read(|h| h.header().id.clone()), |log| log.name()),
            ));
        }
        if let Some(log) = &self.log {
            log.lock().await?;
            self.refresh(&**log).await.inspect_err(|_| log.unlock())?;
        }
        self.state.lock().has_writer = true;
        Ok(())
    }

    async fn refresh(&self, log: &dyn Log) -> Result<()> {
        let (reader, is_new) = {
            let state = self.state.lock();
            let is_new = state.new_header.is_some();
            // An old file is rewritten whole, by its own program or by an upgrade; and what an earlier writer
            // staged but gave up on is not in the log.
            let stale = is_new || state.history.header().version != VERSION || !state.staged.is_empty();
            let known =
                || Reader { history: Some(state.history.clone()), position: state.position, ..Reader::default() };
            (if stale { Reader::default() } else { known() }, is_new)
        };
        let reader = reader.catch_up(log).await?;
        if reader.history.is_none() && !is_new {
            return Err(not_found(&log.name()));
        }
        self.state.lock().adopt(reader);
        Ok(())
    }

    pub fn release(&self) {
        let mut state = self.state.lock();
        state.save_failed = false;
        if let (true, Some(log)) = (std::mem::take(&mut state.has_writer), &self.log) {
            log.unlock();
        }
    }

    async fn as_writer(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        self.acquire().await?;
        let done = work.await;
        self.release();
        self.released().await;
        done
    }

    /// Waits until the last `release` has taken effect.
    pub async fn released(&self) {
        if let Some(log) = &self.log {
            log.unlocked().await;
        }
    }

    pub fn stage(&self, entry: impl Into<Entry>) {
        let mut state = self.state.lock();
        if self.log.is_none() {
            return state.history.apply(entry.into());
        }
        state.stage(entry.into());
        if state.bytes_since_summary >= SUMMARY_EVERY_BYTES {
            state.stage_summary();
        }
    }

    /// Writes what is staged. It then survives the death of this process.
    pub async fn save(&self) -> Result<()> {
        let _io = self.io.lock().await;
        self.write(false).await
    }

    /// Writes what is staged and syncs it. It then survives a loss of power.
    pub async fn commit(&self) -> Result<()> {
        let _io = self.io.lock().await;
        self.write(true).await
    }

    async fn write(&self, durable: bool) -> Result<()> {
        let Some(log) = self.log.as_deref() else { return Ok(()) };
        if !self.state.lock().has_writer {
            return Err(Error::new(Code::SessionClosed, "The session is closed. Open it again to go on."));
        }
        let written = async {
            self.upgrade(log).await?;
            self.append(log, durable).await?;
            if durable && self.state.lock().unsynced {
                log.sync().await?;
                self.state.lock().unsynced = false;
            }
            Ok(())
        };
        let written = written.await.map_err(|error: Error| match error.code {
            Code::SessionLocked => error,
            _ => {
                let message = format!("{error}. The messages are still in memory: fix the cause, then call flush().");
                Error { code: Code::SaveFailed, message, ..error }
            }
        });
        self.state.lock().save_failed = written.is_err();
        written
    }

    async fn append(&self, log: &dyn Log, with_summary: bool) -> Result<()> {
        let (at, lines, staged, info) = {
            let mut state = self.state.lock();
            if with_summary && state.bytes_since_summary > 0 {
                state.stage_summary();
            }
            let opening = match &state.new_header {
                Some(header) => line(header),
                None if state.staged.is_empty() => return Ok(()),
                None => Vec::from(if state.position.open_line { "\n" } else { "" }),
            };
            (state.position, [&opening[..], &state.staged].concat(), state.staged.len(), state.history.info.clone())
        };
        log.append(at, &lines, &info).await?;
        let mut state = self.state.lock();
        state.position.advance(&lines);
        state.staged = state.staged.get(staged..).unwrap_or_default().to_vec();
        (state.new_header, state.unsynced) = (None, true);
        Ok(())
    }

    /// Version 3 reads all that version 2 wrote, so only the header changes, and its records follow.
    async fn upgrade(&self, log: &dyn Log) -> Result<()> {
        let (header, end) = {
            let state = self.state.lock();
            if state.history.header().version == VERSION {
                return Ok(());
            }
            (state.history.header().clone(), state.position)
        };
        let tail = [if end.open_line { &b"\n"[..] } else { b"" }, &self.state.lock().staged].concat();
        let position = log.rewrite(line(&Header { version: VERSION, ..header }), end, tail.clone()).await?;
        let mut state = self.state.lock();
        state.staged = state.staged.get(tail.len() - usize::from(end.open_line)..).unwrap_or_default().to_vec();
        state.position.advance(&tail);
        (state.position.bytes, state.history.info.header.version, state.unsynced) = (position, VERSION, true);
        Ok(())
    }

    /// Records what `change` makes of the current header, as the open session or else as a writer for the moment.
    async fn amend(&self, change: impl FnOnce(&History) -> Option<Record>) -> Result<()> {
        let _io = self.io.lock().await;
        let borrowed = !self.state.lock().has_writer;
        if borrowed {
            self.acquire_under_io().await?;
        }
        let mut written = Ok(());
        if let Some(record) = self.read(change) {
            self.stage(record);
            if !self.is_draft() {
                written = self.write(true).await;
            }
        }
        if borrowed {
            self.release();
            self.released().await;
        }
        written
    }

    /// Records a change of settings durably. A draft keeps it until its first prompt.
    pub async fn record(&self, record: Record) -> Result<()> {
        self.amend(|_| Some(record)).await
    }

    pub async fn set_pinned(&self, pinned: bool) -> Result<()> {
        let record = Record::Pin { pinned_at: pinned.then(|| Time(now())) };
        self.amend(|history| (history.header().pinned_at.is_some() != pinned).then_some(record)).await
    }

    /// Marks it unread; or, given how many messages were seen, read, unless more have come since.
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
        self.release();
    }
}

fn line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut line = Vec::new();
    json::write(&mut line, value);
    line.push(b'\n');
    line
}
