//! Where the host finds the files that confined commands see in their private `/tmp` and in their caches.

use std::path::{Path, PathBuf};

use super::Shell;
use crate::{
    error::Result,
    preset::Preset,
    sandbox::{self, Level},
};

impl Shell {
    /// The file that a command under `preset` means by the absolute `path`. What the host has in its own `/tmp` is still
    /// found, unless a command has made something of the same name. It may block.
    pub fn host_path(&self, path: PathBuf, preset: Preset) -> Result<PathBuf> {
        let policy = &self.permissions.policy;
        if !preset.is_restricted() || policy.is_in_write_root(&path) {
            return Ok(path);
        }
        let known = self.private.lock().clone();
        let changed = known.as_ref().map(|private| private.changes_to(&path));
        if let Some(changed) = changed.filter(|changed| changed.is_file() || (changed.is_dir() && !path.exists())) {
            policy.grant_read(&self.temp_folder()?.changes_to(Path::new("/")));
            return Ok(changed);
        }
        let Some((inner, top)) = path.strip_prefix("/tmp").ok().and_then(|inner| Some((inner, inner.iter().next()?)))
        else {
            return Ok(path);
        };
        let own = known.as_ref().map(|private| private.tmp().join(top));
        let is_hosts = Path::new("/tmp").join(top).symlink_metadata().is_ok();
        // The place of a mount is an empty folder or file.
        let has_content = |own: &PathBuf| match own.read_dir() {
            Ok(mut entries) => entries.next().is_some(),
            Err(_) => own.metadata().is_ok_and(|found| found.len() > 0),
        };
        if is_hosts && !own.as_ref().is_some_and(has_content) {
            return Ok(path);
        }
        let is_private = known.and_then(|private| *private.is_at_tmp.lock());
        let is_private = is_private.unwrap_or_else(|| sandbox::status(&policy.env).level == Level::Namespaces);
        Ok(if is_private { self.temp_folder()?.tmp().join(inner) } else { path })
    }
}
