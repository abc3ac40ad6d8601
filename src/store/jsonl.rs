//! Sessions as files, one to a session.
//!
//! The lock is the operating system's own, on the file itself, so it dies with its holder. A file gets its name
//! only once it is locked and holds its header, so nobody ever sees half of one.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Log, Position, SessionInfo, Store, listing, locked, reader::is_blank};
use crate::{
    error::{Code, Error, Result},
    files::{create_private_dir, sync_parent},
    sandbox::os::{self, FileExt, Stat},
    saved_text::TextSource,
    task::blocking,
};

const CHUNK_BYTES: u64 = 1 << 20;
/// An append up to this size is only a copy into the page cache, quicker than a trip to another thread.
const INLINE_BYTES: usize = 256 << 10;

/// A folder of session files.
pub struct JsonlStore(pub PathBuf);

#[async_trait]
impl Store for JsonlStore {
    fn log(&self, id: &str) -> Arc<dyn Log> {
        JsonlLog::at(self.0.join(format!("{id}.jsonl")))
    }

    fn find(&self, session: &SessionInfo) -> Arc<dyn Log> {
        JsonlLog::at(session.path.clone())
    }

    async fn list(&self, cwd: &Path) -> Result<Vec<SessionInfo>> {
        let (dir, cwd) = (self.0.clone(), cwd.to_owned());
        blocking(move || listing::list(&dir, &cwd)).await
    }
}

pub struct JsonlLog(Arc<SessionFile>);

struct SessionFile {
    path: PathBuf,
    writer: Mutex<Option<Writer>>,
    /// Whether there was no file to lock. One that appears then is another writer's, and must not be read as ours.
    vacant: AtomicBool,
}

struct Writer {
    file: Arc<File>,
    source: Arc<TextSource>,
    /// The file's length, where it is known that nothing torn lies at its end.
    end: Option<u64>,
    /// Whether the file's name has yet to be synced.
    newly_named: bool,
}

impl Writer {
    fn new(file: File, end: Option<u64>) -> Self {
        let file = Arc::new(file);
        // Whoever created it may not have synced its name.
        Self { source: TextSource::new(file.clone()), file, end, newly_named: true }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // Closing alone would leave it locked while a child that is being started has a copy of the descriptor.
        os::unlock(&self.file);
    }
}

impl JsonlLog {
    pub fn at(path: PathBuf) -> Arc<dyn Log> {
        Arc::new(Self(Arc::new(SessionFile { path, writer: Mutex::default(), vacant: false.into() })))
    }

    /// Does `work` on the blocking pool. `action` completes "Could not ...".
    async fn offload<T: Send + 'static>(
        &self,
        action: &'static str,
        work: impl FnOnce(&SessionFile) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.0.clone();
        blocking(move || work(&file).map_err(|error| file.explain(action, &error))).await
    }
}

#[async_trait]
impl Log for JsonlLog {
    fn path(&self) -> Option<PathBuf> {
        Some(self.0.path.clone())
    }

    fn source(&self) -> Option<Arc<TextSource>> {
        self.0.writer.lock().as_ref().map(|writer| writer.source.clone())
    }

    fn name(&self) -> String {
        self.0.path.display().to_string()
    }

    fn store(&self) -> Arc<dyn Store> {
        Arc::new(JsonlStore(self.0.folder().to_owned()))
    }

    async fn read(&self, from: Position) -> Result<Vec<u8>> {
        if self.0.vacant.load(Ordering::SeqCst) {
            return Ok(Vec::new());
        }
        self.offload("read", move |file| file.read(from.bytes)).await
    }

    async fn lock(&self) -> Result<()> {
        self.offload("open", SessionFile::lock).await
    }

    async fn append(&self, at: Position, lines: &[u8], _: &SessionInfo) -> Result<()> {
        if at.bytes > 0 && lines.len() <= INLINE_BYTES {
            return self.0.append(at.bytes, lines).map_err(|error| self.0.explain("save", &error));
        }
        let lines = lines.to_vec();
        self.offload("save", move |file| file.append(at.bytes, &lines)).await
    }

    async fn rewrite(&self, header: Vec<u8>, end: Position, tail: Vec<u8>) -> Result<u64> {
        self.offload("upgrade", move |file| {
            let mut old = BufReader::new(File::open(&file.path)?.take(end.bytes));
            let mut line = Vec::new();
            while is_blank(&line) && old.read_until(b'\n', &mut line)? > 0 {}
            file.publish(header.chain(old).chain(&tail[..]), true)
        })
        .await
    }

    async fn sync(&self) -> Result<()> {
        if self.offload("sync", SessionFile::sync).await? {
            return Ok(());
        }
        let remedy = "Its messages are only in memory now, in sessionManager.messages.";
        let message = format!("Session {} was removed or replaced while it was open. {remedy}", self.name());
        Err(Error::new(Code::SessionNotFound, message))
    }

    fn unlock(&self) {
        self.0.writer.lock().take();
        self.0.vacant.store(false, Ordering::SeqCst);
    }

    async fn delete(&self) -> Result<()> {
        self.offload("delete", |file| match *file.writer.lock() {
            Some(_) => fs::remove_file(&file.path),
            None => Err(ErrorKind::NotFound.into()),
        })
        .await
    }
}

impl SessionFile {
    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn explain(&self, action: &str, error: &io::Error) -> Error {
        match error.kind() {
            ErrorKind::WouldBlock => locked(&self.path.display().to_string()),
            _ => Error::io(action, &self.path, error),
        }
    }

    fn read(&self, from: u64) -> io::Result<Vec<u8>> {
        let length = match fs::metadata(&self.path) {
            Ok(metadata) if metadata.is_file() => metadata.len(),
            Ok(_) => return Err(io::Error::other("it is not a regular file")),
            Err(error) if error.kind() == ErrorKind::NotFound && from == 0 => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let left = length.checked_sub(from).ok_or_else(|| io::Error::other("it was cut short; open it again"))?;
        let mut chunk = Vec::with_capacity((left.min(CHUNK_BYTES + (64 << 10))) as usize);
        if left > 0 {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(from))?;
            (&mut file).take(CHUNK_BYTES).read_to_end(&mut chunk)?;
            BufReader::new(file).read_until(b'\n', &mut chunk)?;
        }
        Ok(chunk)
    }

    /// Locks the file. One that doesn't exist yet is locked by `publish`.
    fn lock(&self) -> io::Result<()> {
        let file = match File::options().read(true).write(true).open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.vacant.store(true, Ordering::SeqCst);
                return Ok(());
            }
            opened => opened?,
        };
        os::try_lock(&file)?;
        let writer = Writer::new(file, None);
        // Its last writer may have replaced or removed it between the opening and the locking.
        if same_file::Handle::from_file(writer.file.try_clone()?)? != same_file::Handle::from_path(&self.path)? {
            return Err(ErrorKind::WouldBlock.into());
        }
        *self.writer.lock() = Some(writer);
        Ok(())
    }

    fn append(&self, at: u64, lines: &[u8]) -> io::Result<()> {
        let mut guard = self.writer.lock();
        let Some(writer) = guard.as_mut() else {
            drop(guard);
            return if at == 0 { self.publish(lines, false).map(drop) } else { Err(ErrorKind::NotFound.into()) };
        };
        if writer.end.take() != Some(at) {
            writer.file.set_len(at)?;
        }
        writer.file.write_all_at(lines, at)?;
        writer.end = Some(at + lines.len() as u64);
        Ok(())
    }

    /// Writes `content` to a new locked file, renames that to this log's path, and becomes its writer.
    fn publish(&self, mut content: impl Read, replace: bool) -> io::Result<u64> {
        create_private_dir(self.folder())?;
        // An upgrade replaces the file, and not a link to it.
        let path = if replace { os::canonical(&self.path)? } else { self.path.clone() };
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        os::lock(draft.as_file())?;
        let length = io::copy(&mut content, draft.as_file_mut())?;
        let named = if replace {
            draft.as_file().sync_all()?;
            os::persist(draft, &path)
        } else {
            draft.persist_noclobber(&path).map_err(io::Error::from)
        };
        let file = named.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => ErrorKind::WouldBlock.into(),
            _ => error,
        })?;
        *self.writer.lock() = Some(Writer::new(file, Some(length)));
        self.vacant.store(false, Ordering::SeqCst);
        Ok(length)
    }

    /// Syncs the file. Returns false if it has been removed or replaced, which loses what was written to it.
    fn sync(&self) -> io::Result<bool> {
        let writing = self.writer.lock().as_ref().map(|writer| (writer.file.clone(), writer.newly_named));
        let Some((file, newly_named)) = writing else { return Ok(true) };
        if Stat::of(&file)?.links == 0 {
            return Ok(false);
        }
        file.sync_data()?;
        if newly_named {
            sync_parent(&self.path)?;
            self.writer.lock().iter_mut().for_each(|writer| writer.newly_named = false);
        }
        Ok(true)
    }
}
