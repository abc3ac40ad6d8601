//! Whoever must know when the agent, and not the user, may be changing files.

use std::{
    path::Path,
    sync::{Arc, Weak},
};

use async_trait::async_trait;

use super::{Call, Permissions};
use crate::error::Result;

/// Where a method fails, the change must not be made.
#[async_trait]
pub trait Witness: Send + Sync {
    /// `call` can write from now on or, if it starts out `waiting`, once it has been approved.
    async fn enter(self: Arc<Self>, call: &Call, waiting: bool) -> Result<()>;

    /// The running call of `tool`, if there is one, starts or stops waiting for an approval.
    async fn set_waiting(self: Arc<Self>, tool: &str, waiting: bool) -> Result<()>;

    async fn leave(self: Arc<Self>, call: &Call);

    /// A file tool is about to change the real path `target`. It may block.
    fn before_change(&self, target: &Path) -> Result<()>;
}

impl Permissions {
    pub fn set_witness(&self, witness: Weak<dyn Witness>) {
        self.witness.get_or_init(|| witness);
    }

    pub fn witness(&self) -> Option<Arc<dyn Witness>> {
        self.witness.get()?.upgrade()
    }

    /// What changes while a call of `tool` is `waiting` for a person is not that call's doing.
    pub async fn set_waiting(&self, tool: &str, waiting: bool) -> Result<()> {
        let Some(witness) = self.witness() else { return Ok(()) };
        witness.set_waiting(tool, waiting).await
    }
}
