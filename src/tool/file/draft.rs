//! Works out in memory what changes make of a file.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::{Interruptible, seen, style, suggest};
use crate::{
    error::{Error, Result},
    sandbox::os::{FileType, code},
    tool::ToolContext,
    workspace::Entry,
};

/// The largest file that is edited or compared, both of which hold it in memory.
pub const MAX_EDIT_BYTES: u64 = 64 << 20;

type Rewrite = Box<dyn Fn(&[u8]) -> Result<Rewritten> + Send + Sync>;
type Addition = Box<dyn Fn(Option<&[u8]>) -> Result<Vec<u8>> + Send + Sync>;

pub enum Change {
    /// Makes the file, or replaces its text in the style that it has.
    Write(String),
    /// Like `Write`, but replaces only a file that the model has read.
    Create(String),
    /// Makes the new bytes of an existing file from the old ones.
    Rewrite(Rewrite),
    /// Like `Rewrite`, but takes a missing file for an empty one.
    Fill(Rewrite),
    /// Makes bytes to add from the old ones, which are `None` if there is no file. What another process adds at the
    /// same time is kept too.
    Append(Addition),
    /// Removes a file, an empty folder, or a link but not its target.
    Delete,
    /// Like `Delete`, but refuses a folder.
    DeleteFile,
    /// Moves a regular file to this path, where there must be none.
    MoveTo(String),
}

#[derive(Debug, PartialEq)]
pub struct Rewritten {
    pub bytes: Vec<u8>,
    /// Sentences that tell the model what was assumed.
    pub notes: Vec<String>,
}

#[derive(Clone, Default)]
pub enum Content {
    #[default]
    Unchanged,
    Bytes(Vec<u8>),
    Removed,
}

/// What a file is to become.
#[derive(Clone, Default)]
pub struct Outcome {
    pub content: Content,
    /// Whether the model wrote all of the content, and so knows it.
    pub is_known: bool,
    pub is_appended: bool,
    /// The index, among the call's files, of the one that was moved here.
    pub moved_from: Option<usize>,
    pub notes: Vec<String>,
}

/// A file that is open and locked, and what it is to become.
pub struct Draft<'a> {
    context: &'a ToolContext,
    /// Its real path.
    pub target: PathBuf,
    pub entry: Entry,
    pub outcome: Outcome,
}

impl Change {
    /// Whether it acts on a link itself, and not on the link's target.
    pub fn removes(&self) -> bool {
        matches!(self, Self::Delete | Self::DeleteFile | Self::MoveTo(_))
    }
}

impl Outcome {
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Content::Bytes(bytes) = &self.content { Some(bytes) } else { None }
    }

    /// The SHA-256 of the new bytes.
    pub fn digest(&self) -> Option<String> {
        self.bytes().map(|bytes| hex::encode(Sha256::digest(bytes)))
    }
}

impl<'a> Draft<'a> {
    pub fn open(context: &'a ToolContext, target: &Path) -> Result<Self> {
        let entry = Entry::locked(target).map_err(|error| Error::io("change", target, &error))?;
        Ok(Self { context, target: target.into(), entry, outcome: Outcome::default() })
    }

    /// The bytes that it is to have, or `None` if it goes.
    pub fn after(&self) -> Option<&[u8]> {
        self.outcome.bytes()
    }

    /// The path as the model should see it.
    pub fn name(&self) -> std::path::Display<'_> {
        self.context.permissions.policy.shown(&self.target).display()
    }

    fn exists(&self) -> bool {
        match self.outcome.content {
            Content::Unchanged => self.entry.kind().is_some(),
            Content::Bytes(_) => true,
            Content::Removed => false,
        }
    }

    /// Applies `change` after those before it. For a move, it gives what the destination must [`receive`](Self::receive).
    pub fn apply(&mut self, change: &Change) -> Result<Option<Outcome>> {
        if !change.removes() && matches!(self.outcome.content, Content::Unchanged) {
            self.entry.expect_file().map_err(self.failed())?;
        }
        self.outcome.content = match change {
            Change::Delete | Change::DeleteFile | Change::MoveTo(_) => return self.remove(change),
            Change::Create(_) if self.exists() && self.is_seen()?.is_none() => {
                let advice = "Update it, or delete it earlier in the patch";
                return Err(Error::tool(format!("{} already exists, so no file was changed. {advice}.", self.name())));
            }
            Change::Write(text) | Change::Create(text) => {
                self.outcome.is_known = true;
                Content::Bytes(self.replacement(text)?)
            }
            Change::Rewrite(_) if !self.exists() => {
                let error = Error::tool(format!("{} doesn't exist. Use write to create it.", self.name()));
                return Err(suggest::if_missing(error, self.context, &self.target));
            }
            Change::Rewrite(rewrite) | Change::Fill(rewrite) => {
                self.outcome.is_known |= !self.exists();
                let Rewritten { bytes, notes } = rewrite(&self.take_bytes()?)?;
                self.outcome.notes.extend(notes);
                Content::Bytes(bytes)
            }
            Change::Append(addition) => {
                let mut old = load(&self.entry).map_err(self.failed())?;
                old.truncate(self.entry.size() as usize);
                let added = addition(self.entry.kind().map(|_| &old[..]))?;
                self.outcome.is_appended = true;
                Content::Bytes([old, added].concat())
            }
        };
        Ok(None)
    }

    fn remove(&mut self, change: &Change) -> Result<Option<Outcome>> {
        let is_move = matches!(change, Change::MoveTo(_));
        let refusal: Option<io::Error> = match self.entry.kind() {
            _ if !self.exists() => Some(io::Error::from_raw_os_error(code::NOT_FOUND)),
            Some(FileType::Directory) if !matches!(change, Change::Delete) => {
                Some(io::Error::from_raw_os_error(code::IS_FOLDER))
            }
            Some(kind) if is_move && kind != FileType::RegularFile => {
                Some(io::Error::other("it is not a regular file"))
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            let error = Error::io(if is_move { "move" } else { "delete" }, &self.target, &refusal);
            return Err(suggest::if_missing(error, self.context, &self.target));
        }
        let moved = match is_move {
            true => Some(Outcome {
                is_known: self.outcome.is_known || self.is_seen()? == Some(true),
                content: Content::Bytes(self.take_bytes()?),
                moved_from: self.outcome.moved_from.take(),
                ..Outcome::default()
            }),
            false => None,
        };
        self.outcome.content = Content::Removed;
        Ok(moved)
    }

    /// Becomes the file that is `moved` here from the call's file number `source`.
    pub fn receive(&mut self, moved: Outcome, source: usize) -> Result<()> {
        if self.exists() {
            let advice = "To replace it, delete it earlier in the patch";
            return Err(Error::tool(format!("{} already exists, so no file was changed. {advice}.", self.name())));
        }
        let notes = std::mem::take(&mut self.outcome.notes);
        self.outcome = Outcome { moved_from: moved.moved_from.or(Some(source)), notes, ..moved };
        Ok(())
    }

    /// `text` in the style of the file that it replaces.
    fn replacement(&self, text: &str) -> Result<Vec<u8>> {
        if self.entry.file().is_none() {
            return Ok(text.into());
        }
        if self.is_seen()? == Some(false) {
            let advice = "Read it again, with no offset or limit, so that you don't undo those changes";
            let name = self.name();
            return Err(Error::tool(format!("{name} was not written: it has changed since you read it. {advice}.")));
        }
        let mut old = Vec::new();
        let read = self.entry.content().and_then(|content| content.take(style::SAMPLE_BYTES).read_to_end(&mut old));
        read.map(|_| style::restyle(text, &old)).map_err(self.failed())
    }

    fn take_bytes(&mut self) -> Result<Vec<u8>> {
        match std::mem::take(&mut self.outcome.content) {
            Content::Bytes(bytes) => Ok(bytes),
            _ => load(&self.entry).map_err(self.failed()),
        }
    }

    /// Whether the file is as the model last saw it; `None` if the model never saw it.
    pub fn is_seen(&self) -> Result<Option<bool>> {
        let Some((last, file)) = seen::last(self.context, &self.target).zip(self.entry.file()) else { return Ok(None) };
        Ok(Some(seen::version(file).map_err(self.failed())? == last))
    }

    /// The SHA-256 of what is on the disk, if anything is.
    pub fn digest(&self) -> Result<Option<String>> {
        let hash = || {
            let mut content = Interruptible(self.entry.content()?, &self.context.cancel);
            let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
            loop {
                match content.read(&mut buffer)? {
                    0 => return Ok(hex::encode(hasher.finalize())),
                    length => hasher.update(&buffer[..length]),
                }
            }
        };
        self.entry.kind().map(|_| hash()).transpose().map_err(self.failed())
    }

    pub fn failed(&self) -> impl Fn(io::Error) -> Error {
        let action = if matches!(self.outcome.content, Content::Removed) { "delete" } else { "change" };
        move |error| Error::io(action, &self.target, &error)
    }
}

pub fn load(entry: &Entry) -> io::Result<Vec<u8>> {
    if entry.size() > MAX_EDIT_BYTES {
        return Err(io::Error::other("it is over the limit of 64 MiB for an edit. Use a shell command"));
    }
    let mut bytes = Vec::with_capacity(entry.size() as usize + 1);
    entry.content()?.take(MAX_EDIT_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
