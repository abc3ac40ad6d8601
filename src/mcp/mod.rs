//! MCP servers as tools.
//!
//! A [`Manager`] has one task for each server, which owns the connection and publishes what it knows (`server`).
//! Sessions only read that and send calls, so any number of them share one connection, and none can hold it open:
//! the tasks end when the manager is closed or dropped.
//!
//! A provider refuses a whole request for one bad name, schema or image, so all that a server says is repaired on its
//! way in (`name`, `tool`, `content`).

pub mod catalog;
mod client;
mod config;
mod connection;
mod content;
mod credentials;
mod elicitation;
mod failure;
mod file;
mod http;
mod link;
mod name;
mod oauth;
mod options;
mod pause;
mod server;
mod stdio;
mod tool;

use std::{path::Path, sync::Arc};

use futures_util::future::join_all;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    config::Servers,
    options::ManagerOptions,
    tool::{Offer, extend, instructions},
};
use self::{
    config::{ResolvedServer, Route},
    server::Server,
};
use crate::{
    env::Env,
    error::{Error, Result},
    event::McpServerStatus,
    provider::auth::{Function, Given},
    shell::Shell,
};

/// The library's limit on a line, which holds for every transport.
const MAX_MESSAGE_BYTES: usize = rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH;

pub struct Manager {
    servers: Vec<Arc<Server>>,
    stop: CancellationToken,
    tasks: TaskTracker,
    /// The shell of a manager that belongs to no session.
    own_shell: Option<Arc<Shell>>,
}

impl Manager {
    /// Starts connecting to all `servers`, or to none if one is misconfigured. `shell` is that of the workspace that
    /// they serve. Needs a tokio runtime.
    pub fn start(servers: Servers, env: &Env, shell: &Arc<Shell>) -> Result<Arc<Self>> {
        servers.resolve(env, Path::new("."), shell).map(|all| Self::launch(all, None, None)).map_err(invalid)
    }

    /// Like [`start`](Self::start), for servers that belong to no session.
    pub fn standalone(mut servers: Servers, options: ManagerOptions) -> Result<Arc<Self>> {
        let shell = options.shell(None)?;
        servers.set_auth(options.auth).map_err(invalid)?;
        let resolved = servers.resolve(&options.env, Path::new("."), &shell).map_err(invalid)?;
        Ok(Self::launch(resolved, Some(shell), Given::split(options.permission_preset).1))
    }

    /// Like [`standalone`](Self::standalone), for the servers of a file.
    pub fn from_file(path: &Path, options: ManagerOptions) -> Result<Arc<Self>> {
        let (env, path) = (&options.env, options.env.expand(path));
        let folder = file::folder(&path);
        let shell = options.shell(Some(folder.as_path()).filter(|folder| folder.is_dir()))?;
        let workspace = &shell.permissions.policy.cwd;
        let mut servers = file::load(&path, &file::Variables { env, inputs: &options.inputs, workspace })?;
        servers.set_auth(options.auth).map_err(invalid)?;
        let resolved = servers.resolve(env, &folder, &shell).map_err(|problem| file::invalid(&path, &problem))?;
        Ok(Self::launch(resolved, Some(shell), Given::split(options.permission_preset).1))
    }

    fn launch(configs: Vec<ResolvedServer>, own_shell: Option<Arc<Shell>>, preset: Option<Function>) -> Arc<Self> {
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        let all: Vec<_> = configs.iter().map(|config| config.name.clone()).collect();
        let start = |mut config: ResolvedServer| {
            if let Route::Stdio(command) = &mut config.route {
                command.preset_function.clone_from(&preset);
            }
            let names = name::Names::new(&config.name, &all);
            let server = Arc::new(Server::new(config, names));
            tasks.spawn(server.clone().supervise(stop.clone()));
            server
        };
        let servers = configs.into_iter().map(start).collect();
        tasks.close();
        Arc::new(Self { servers, stop, tasks, own_shell })
    }

    pub fn list(&self) -> Vec<McpServerStatus> {
        self.servers.iter().map(|server| server.status()).collect()
    }

    /// Waits until each server has connected or failed.
    pub async fn ready(&self) -> Vec<McpServerStatus> {
        join_all(self.servers.iter().map(|server| server.settled())).await;
        self.list()
    }

    /// Connects to a server anew, and gives how that went.
    pub async fn retry(&self, name: &str) -> Result<McpServerStatus> {
        let server = self.find(name)?;
        server.restart().await;
        Ok(server.status())
    }

    fn find(&self, name: &str) -> Result<&Arc<Server>> {
        self.check_open()?;
        self.servers.iter().find(|server| server.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.servers.iter().map(|server| server.name()).collect();
            Error::invalid(format!("No MCP server is named {name:?}. The servers are: {}.", names.join(", ")))
        })
    }

    /// Each server's tools, after a bounded wait for servers that are still connecting or listing.
    pub async fn offers(&self) -> Vec<Offer> {
        join_all(self.servers.iter().map(|server| server.offer())).await
    }

    pub fn check_open(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(Error::invalid("The McpManager is closed. Create another.")) } else { Ok(()) }
    }

    /// Tells every connection to end, without waiting.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Ends every connection, and waits until the servers' processes are gone.
    pub async fn close(&self) {
        self.stop();
        self.tasks.wait().await;
        self.own_shell.iter().for_each(|shell| shell.release());
    }
}

fn invalid(problem: String) -> Error {
    Error::invalid(format!("Invalid {problem}"))
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.stop();
    }
}
