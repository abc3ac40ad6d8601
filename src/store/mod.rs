//! Conversations that outlive the process.
//!
//! A session is a log of JSON lines that is only ever appended to: a header, then messages and records. A
//! [`History`] is those lines folded together. A [`Journal`] keeps the two in step, and does all validation and
//! recovery, so a [`Store`] only has to keep lines and let one writer in at a time.

mod entry;
mod fork;
mod grant;
mod header;
mod history;
mod journal;
mod jsonl;
mod left_out;
mod listing;
mod long_results;
mod prompts;
mod queue;
pub mod reader;
mod subagent;
#[cfg(test)]
mod tests;
mod write_buffer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;

pub use self::{
    entry::{Entry, Record, Situation, TitleSource},
    fork::fork,
    grant::{Cause, Grant},
    header::{Header, ModelSelection, SessionInfo, is_session_id, title_of},
    history::{AskedQuestions, Deferral, History, OpenCall, Slot, View},
    journal::Journal,
    jsonl::{JsonlLog, JsonlStore},
    left_out::LeftOut,
    prompts::PromptOutcome,
    queue::QueueEdit,
    reader::{corrupt, header as read_header},
};
use crate::{
    error::{Code, Error, Result},
    saved_text::TextSource,
};

/// A place where sessions are kept.
#[async_trait]
pub trait Store: Send + Sync {
    /// The log of session `id`, which need not exist yet.
    fn log(&self, id: &str) -> Arc<dyn Log>;

    /// The log of a session that `list` gave.
    fn find(&self, session: &SessionInfo) -> Arc<dyn Log> {
        self.log(&session.header.id)
    }

    /// The files of a database, which tools must be kept from. They may not exist.
    fn files(&self) -> &[PathBuf] {
        &[]
    }

    /// The sessions of the workspace `cwd`, in any order. One that can't be read is left out.
    async fn list(&self, cwd: &Path) -> Result<Vec<SessionInfo>>;
}

/// The lines of one session. Writing needs the lock; reading doesn't.
#[async_trait]
pub trait Log: Send + Sync {
    /// The file, if it is one.
    fn path(&self) -> Option<PathBuf>;

    /// The open file that this writer appends to, if there is one that can be read back.
    fn source(&self) -> Option<Arc<TextSource>> {
        None
    }

    /// The log's name in error messages.
    fn name(&self) -> String;

    /// The store that it is in.
    fn store(&self) -> Arc<dyn Store>;

    /// Some of the lines from `from` on; none at the end, or if there is no such session. Only the very last
    /// line of a log may lack its newline.
    async fn read(&self, from: Position) -> Result<Vec<u8>>;

    /// Becomes the one writer, or fails with `SessionLocked`.
    async fn lock(&self) -> Result<()>;

    /// Writes `lines` at `at`, in place of any torn bytes there. After a failure it is called again with the
    /// same `at`, and the same lines or more. `info` is the session as it then stands. Fails with
    /// `SessionLocked` or `SessionNotFound` only if this writer can never write again.
    async fn append(&self, at: Position, lines: &[u8], info: &SessionInfo) -> Result<()>;

    /// Replaces the first line with `header`, and what follows `end` with `tail`, all at once or not at all.
    /// Gives the new length in bytes. Only files come in an old format, so only they need this.
    async fn rewrite(&self, _header: Vec<u8>, _end: Position, _tail: Vec<u8>) -> Result<u64> {
        Err(Error::new(Code::SessionVersion, format!("Session {} is in an old format", self.name())))
    }

    /// Makes what was appended survive a loss of power.
    async fn sync(&self) -> Result<()>;

    /// Lets another writer in, without waiting.
    fn unlock(&self);

    /// Waits until the last `unlock` has taken effect.
    async fn unlocked(&self) {}

    async fn delete(&self) -> Result<()>;
}

/// How much of a log has been read or written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub bytes: u64,
    /// How many newlines come before this position.
    pub lines: u64,
    /// Whether the last line is whole but lacks its newline.
    pub open_line: bool,
}

impl Position {
    pub fn advance(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
        self.open_line = bytes.last().map_or(self.open_line, |last| *last != b'\n');
    }
}

/// The sessions of `cwd` in `store`, newest first.
pub async fn list(store: &dyn Store, cwd: &Path) -> Result<Vec<SessionInfo>> {
    let mut sessions = store.list(cwd).await?;
    sessions.sort_by(|a, b| (b.header.updated_at, &b.header.id).cmp(&(a.header.updated_at, &a.header.id)));
    Ok(sessions)
}

/// Removes a session that nobody is writing to.
pub async fn delete(log: &dyn Log) -> Result<()> {
    // Reading the header first keeps this from removing a file that is no session.
    reader::header(log).await?;
    log.lock().await?;
    let deleted = log.delete().await;
    log.unlock();
    log.unlocked().await;
    deleted
}

pub fn locked(name: &str) -> Error {
    let message = format!("Session {name} already has a writer. Close that session first, or fork this one.");
    Error::new(Code::SessionLocked, message)
}

fn not_found(name: &str) -> Error {
    Error::new(Code::SessionNotFound, format!("There is no session {name}. SessionManager.list() shows them all."))
}
