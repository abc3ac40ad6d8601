//! The jobs that have not been answered yet, kept on disk so that the next start can finish them after a kill.
//!
//! Each running assistant has a folder with one file for each job, and holds the lock `<folder>.lock`. A folder whose
//! lock is free belongs to an assistant that is gone, and the next one to start takes over its files. The files are
//! not synced, so they outlast the process but not always a loss of power.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use super::job::Job;
use crate::{
    error::{Error, Result},
    files::{Lock, create_private_dir, replace},
    json,
    task::blocking,
};

pub struct PendingJobs {
    /// Holds the folders of all assistants of one workspace and preset.
    root: PathBuf,
    /// This assistant's folder and its lock, between `open` and `close`.
    own: Mutex<Option<(PathBuf, Lock)>>,
}

impl PendingJobs {
    pub fn new(root: PathBuf) -> Self {
        Self { root, own: Mutex::default() }
    }

    /// Starts to save jobs, and returns those that earlier assistants left, in order. It blocks.
    pub fn open(&self, report: impl Fn(Error)) -> Vec<Job> {
        let files = self.take_over().map_err(|error| report(Error::io("use", &self.root, &error))).unwrap_or_default();
        let read = |file: PathBuf| {
            let bytes = fs::read(&file).map_err(|error| Error::io("read", &file, &error))?;
            let job = json::parse_file::<Job>(&file, &String::from_utf8_lossy(&bytes));
            // A kill may have cut the file short, and then no later start could read it either.
            let job = job.inspect_err(|_| _ = fs::remove_file(&file))?;
            Ok(job.recovered_from(file))
        };
        let mut jobs: Vec<_> = files.into_iter().filter_map(|file| read(file).map_err(&report).ok()).collect();
        // A job that the last start had begun goes on before any other of its chat.
        jobs.sort_by_key(|job| job.restarts == 0);
        jobs
    }

    /// Makes this assistant's folder, moves the abandoned jobs into it, and returns their files.
    fn take_over(&self) -> io::Result<Vec<PathBuf>> {
        let own = self.root.join(uuid::Uuid::new_v4().to_string());
        // The lock comes first, so that no other assistant sees the folder unlocked.
        let lock = Lock::try_at(&own.with_extension("lock"))?.ok_or(io::ErrorKind::WouldBlock)?;
        create_private_dir(&own)?;
        *self.own.lock() = Some((own.clone(), lock));
        for folder in entries(&self.root).filter(|path| path.is_dir()) {
            let Some(_lock) = Lock::try_at(&folder.with_extension("lock"))? else { continue };
            for file in entries(&folder).filter(|file| file.extension().is_some_and(|kind| kind == "json")) {
                fs::rename(&file, own.join(file.file_name().unwrap_or_default()))?;
            }
            _ = fs::remove_dir_all(&folder);
            _ = fs::remove_file(folder.with_extension("lock"));
        }
        let mut files: Vec<_> = entries(&own).collect();
        files.sort();
        Ok(files)
    }

    /// Saves `job`, or its new state if it is saved already. Does nothing before `open` and after `close`.
    pub async fn save(&self, job: &mut Job) -> Result<()> {
        let name = format!("{}.json", job.id);
        let Some(file) = self.own.lock().as_ref().map(|(folder, _)| folder.join(name)) else { return Ok(()) };
        let (text, is_new) = (json::to_string(job), job.file.replace(file.clone()).is_none());
        blocking(move || {
            let written = if is_new { fs::write(&file, text) } else { replace(&file, text.as_bytes()) };
            written.map_err(|error| Error::io("save", &file, &error))
        })
        .await
    }

    /// Stops saving jobs. Any that are left go to the next assistant that starts.
    pub fn close(&self) {
        if let Some((folder, _lock)) = self.own.lock().take() {
            _ = fs::remove_dir(&folder);
            _ = fs::remove_file(folder.with_extension("lock"));
        }
    }
}

/// Removes the file of `job`, if it has one.
pub async fn forget(job: &mut Job) -> Result<()> {
    let Some(file) = job.file.take() else { return Ok(()) };
    blocking(move || match fs::remove_file(&file) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("remove", &file, &error)),
        _ => Ok(()),
    })
    .await
}

/// The paths in `folder`, which another assistant may just have removed.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
