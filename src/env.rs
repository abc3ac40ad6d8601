//! The environment as the caller saw it. Rust never reads the process's own, which a worker thread or a test
//! runner's stub would not have changed.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use ts_rs::TS;

/// Environment variables. An empty one counts as unset.
#[derive(Clone, Default, Deserialize, TS)]
pub struct Env(#[ts(type = "Record<string, string | undefined>")] Arc<BTreeMap<String, String>>);

impl Env {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.get(if cfg!(windows) { "USERPROFILE" } else { "HOME" }).map(PathBuf::from).or_else(dirs::home_dir)
    }

    /// `path`, with a leading `~` replaced by the home folder.
    pub fn expand(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(self.home()?.join(rest)));
        expanded.unwrap_or_else(|| path.to_owned())
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(Arc::new(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }
}
