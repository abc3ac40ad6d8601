//! A session's share of the MCP servers: its tools follow theirs, from one request to the next.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Session, SessionOptions};
use crate::{
    error::{Error, Result},
    event::{McpServerStatus, RunEvent},
    mcp::{self, Manager, Offer},
    tool::Toolset,
};

pub struct Mcp {
    manager: Arc<Manager>,
    /// Whether the servers were started for this session, and end with it.
    is_own: bool,
    /// The session's tools less the servers'.
    own_tools: Arc<Toolset>,
    seen: Mutex<(Vec<Offer>, Vec<McpServerStatus>)>,
}

impl Mcp {
    /// Takes the servers out of `options`, so that nothing made from those starts them again.
    pub fn open(
        shared: Option<Arc<Manager>>,
        options: &mut SessionOptions,
        own_tools: &Arc<Toolset>,
    ) -> Result<Option<Self>> {
        let (manager, is_own) = match (shared, options.mcp_servers.take()) {
            (None, None) => return Ok(None),
            (None, Some(servers)) => (Manager::start(servers, &options.env)?, true),
            (Some(manager), None) => manager.check_open().map(|()| (manager, false))?,
            (Some(_), Some(_)) => return Err(Error::invalid("Invalid options: mcpManager excludes mcpServers.")),
        };
        Ok(Some(Self { manager, is_own, own_tools: own_tools.clone(), seen: Mutex::default() }))
    }
}

impl Session {
    /// Leaves the very same toolset in place unless a server's tools have changed.
    pub(super) async fn refresh_mcp(&self, cancel: &CancellationToken) -> Result<()> {
        let Some(mcp) = &self.mcp else { return Ok(()) };
        let offers = cancel.run_until_cancelled(mcp.manager.offers()).await.ok_or_else(Error::aborted)?;
        let (servers, mut seen) = (mcp.manager.list(), mcp.seen.lock());
        if seen.0 != offers {
            *self.tools.lock() = Arc::new(mcp::extend(&mcp.own_tools, &offers)?);
        }
        if seen.1 != servers {
            self.emit(RunEvent::McpStatus { servers: &servers });
        }
        *seen = (offers, servers);
        Ok(())
    }

    pub(super) fn mcp_status(&self) -> Option<Vec<McpServerStatus>> {
        self.mcp.as_ref().map(|mcp| mcp.manager.list())
    }

    /// The manager that ends with this session.
    pub(super) fn own_mcp(&self) -> Option<&Manager> {
        self.mcp.as_ref().filter(|mcp| mcp.is_own).map(|mcp| &*mcp.manager)
    }
}
