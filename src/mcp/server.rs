//! One server over time. Its task connects, lists the tools, and publishes a [`State`]; all others watch that, and
//! ask for a new connection or a new list by changing it.
//!
//! Nothing is on a timer: a lost connection is made again by the next call, and a changed list is fetched by the next
//! request to the model. Meanwhile the last list stands, so that a crash doesn't cost the provider's prompt cache.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::ServiceError;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    client::Client,
    config::{ResolvedServer, Route},
    connection::Connection,
    failure,
    link::Link,
    name::Names,
    tool::{self, Offer},
};
use crate::{
    error::{Error, Result},
    event::{McpServerStatus, McpState},
    task::blocking,
    tool::ToolContext,
};

/// Long enough for `npx` or `uvx` to download a server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a failed server is left alone, before a request to the model has it tried again in the background.
const RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Server {
    pub config: ResolvedServer,
    names: Mutex<Names>,
    state: watch::Sender<State>,
    client: Client,
    calls: TaskTracker,
}

struct State {
    phase: Phase,
    /// Counts the connections asked for. The task gives up any but the latest.
    attempt: u64,
    /// The time until which requests to the model wait for this server to finish connecting or listing.
    awaited_until: Instant,
    tools: Offer,
    error: Option<String>,
}

enum Phase {
    Connecting,
    Connected(Link),
    /// Connected, and a new list is wanted.
    Listing(Link),
    Failed(Instant),
    Closed,
}

impl State {
    fn is_settled(&self) -> bool {
        !matches!(self.phase, Phase::Connecting | Phase::Listing(_))
    }

    fn connect(&mut self, wait: Duration) {
        (self.phase, self.attempt, self.awaited_until) = (Phase::Connecting, self.attempt + 1, Instant::now() + wait);
    }
}

impl Server {
    pub fn new(config: ResolvedServer, names: Names) -> Self {
        let awaited_until = Instant::now() + config.wait;
        let state = State { phase: Phase::Connecting, attempt: 0, awaited_until, tools: Offer::default(), error: None };
        Self {
            client: Client::new(&config.name, config.root.as_deref()),
            config,
            names: Mutex::new(names),
            state: watch::Sender::new(state),
            calls: TaskTracker::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn status(&self) -> McpServerStatus {
        let state = self.state.borrow();
        let status = match state.phase {
            Phase::Connecting => McpState::Connecting,
            Phase::Connected(_) | Phase::Listing(_) => McpState::Connected,
            Phase::Failed(_) => McpState::Failed,
            Phase::Closed => McpState::Closed,
        };
        McpServerStatus { name: self.name().into(), status, tools: state.tools.names(), error: state.error.clone() }
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.state.borrow().phase, Phase::Connected(_) | Phase::Listing(_))
    }

    /// Waits until it has connected or failed, and has listed the changes that it told of.
    pub async fn settled(&self) {
        self.until(State::is_settled).await;
        self.list_if_stale();
        self.until(State::is_settled).await;
    }

    pub async fn restart(&self) {
        self.config.route.oauth().inspect(|oauth| oauth.forget_failure());
        self.change(|state| !matches!(state.phase, Phase::Closed), |state| state.connect(self.config.wait));
        self.settled().await;
    }

    pub async fn offer(&self) -> Offer {
        let is_due = |state: &State| matches!(state.phase, Phase::Failed(at) if at.elapsed() > RETRY_DELAY);
        self.change(is_due, |state| state.connect(Duration::ZERO));
        self.follow_preset().await;
        self.list_if_stale();
        let deadline = Some(self.state.borrow()).filter(|state| !state.is_settled()).map(|state| state.awaited_until);
        if let Some(deadline) = deadline {
            _ = timeout_at(deadline, self.settled()).await;
        }
        self.state.borrow().tools.clone()
    }

    pub async fn resources(&self) -> Result<Vec<Value>> {
        let link = self.link().await?;
        if !link.about().has_resources {
            return Ok(Vec::new());
        }
        let templates = link.list("resources/templates/list", "resourceTemplates", false);
        let (resources, templates) = tokio::try_join!(link.list("resources/list", "resources", true), templates)?;
        Ok([resources, templates].concat())
    }

    pub async fn prompts(&self) -> Result<Vec<Value>> {
        let link = self.link().await?;
        if link.about().has_prompts { link.list("prompts/list", "prompts", true).await } else { Ok(Vec::new()) }
    }

    /// A request that got no answer is never sent again, because it may have had its effect.
    pub async fn request(&self, method: &str, params: Value, context: Option<&ToolContext>) -> Result<Value> {
        let link = self.link().await?;
        let _running = self.calls.token();
        link.request(method, params, self.config.timeout, context).await.map_err(|error| {
            // Listing shows whether the tool is gone, or the server is.
            if !matches!(error, ServiceError::Timeout { .. }) {
                self.client.stale.store(true, Ordering::Relaxed);
            }
            let answered = matches!(error, ServiceError::McpError(_) | ServiceError::ResponseTooLarge { .. });
            self.failed(&(failure::of_request(&error) + if answered { "" } else { " It may have taken effect." }))
        })
    }

    fn failed(&self, why: &str) -> Error {
        Error::tool(format!("The call to the MCP server {:?} failed. {why}", self.name()))
    }

    /// The connection, made anew if it was lost.
    async fn link(&self) -> Result<Link> {
        let connected = async {
            let tried = |state: &State| !matches!(state.phase, Phase::Connecting);
            self.until(tried).await;
            self.follow_preset().await;
            self.change(|state| matches!(state.phase, Phase::Failed(_)), |state| state.connect(self.config.wait));
            self.until(tried).await;
        };
        _ = self.config.route.sign_in().timeout(self.config.timeout, connected).await;
        match &self.state.borrow().phase {
            Phase::Connected(link) | Phase::Listing(link) => Ok(link.clone()),
            // The reason may quote the server's log, which is for the host alone.
            _ => Err(self.failed("The server is not available, so nothing was done.")),
        }
    }

    /// Starts a sandboxed server again if the preset has changed.
    async fn follow_preset(&self) {
        if let Route::Stdio(command) = &self.config.route
            && command.is_outdated().await
        {
            let is_running = |state: &State| matches!(state.phase, Phase::Connected(_) | Phase::Listing(_));
            self.change(is_running, |state| state.connect(self.config.wait));
        }
    }

    fn list_if_stale(&self) {
        let due =
            |state: &State| matches!(state.phase, Phase::Connected(_)) && self.client.stale.load(Ordering::Relaxed);
        self.change(due, |state| {
            if let Phase::Connected(link) = &state.phase {
                (state.phase, state.awaited_until) = (Phase::Listing(link.clone()), Instant::now() + self.config.wait);
            }
        });
    }

    fn change(&self, when: impl FnOnce(&State) -> bool, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| when(state).then(|| change(state)).is_some());
    }

    async fn until(&self, reached: impl FnMut(&State) -> bool) {
        _ = self.state.subscribe().wait_for(reached).await;
    }

    /// The server's task.
    pub async fn supervise(self: Arc<Self>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let (attempt, mut connection) = (self.state.borrow().attempt, Connection::default());
            let replaced = || stop.run_until_cancelled(self.until(|state| state.attempt != attempt));
            let failure = tokio::select! {
                biased;
                _ = replaced() => None,
                Err(error) = self.serve(&mut connection, attempt) => Some(error),
            };
            let current = |state: &State| state.attempt == attempt;
            // Calls that come while the old process is ended wait, and don't go down its dead connection.
            self.change(current, |state| {
                state.phase = if stop.is_cancelled() { Phase::Closed } else { Phase::Connecting }
            });
            let report = connection.end().await;
            if let Some(error) = failure {
                let error = Some(format!("{error}{report}"));
                self.change(current, |state| (state.phase, state.error) = (Phase::Failed(Instant::now()), error));
                replaced().await;
            }
        }
        self.state.send_modify(|state| (state.phase, state.tools) = (Phase::Closed, Offer::default()));
        if let Some(oauth) = self.config.route.oauth() {
            oauth.close().await;
        }
    }

    /// Connects, and lists the tools whenever asked. It returns only when the connection fails.
    async fn serve(self: &Arc<Self>, connection: &mut Connection, attempt: u64) -> Result<std::convert::Infallible> {
        let late = |_| Error::tool(format!("It did not answer in {} s.", CONNECT_TIMEOUT.as_secs()));
        let sign_in = self.config.route.sign_in();
        let link = sign_in
            .timeout(CONNECT_TIMEOUT, connection.open(&self.config.route, &self.client))
            .await
            .map_err(late)??;
        loop {
            self.client.stale.store(false, Ordering::Relaxed);
            let about = link.about();
            // Some servers have tools without declaring so, and so all are asked.
            let listed = sign_in
                .timeout(CONNECT_TIMEOUT, link.list("tools/list", "tools", about.has_tools))
                .await
                .map_err(late)
                .flatten();
            let (server, known) = (self.clone(), self.state.borrow().tools.clone());
            let tools = match listed {
                Ok(listed) => {
                    blocking(move || Ok(tool::offer(&server, &mut server.names.lock(), listed, &about, known))).await?
                }
                // The server may just be busy, and ending the connection would end its calls.
                Err(_) if !self.calls.is_empty() => {
                    self.client.stale.store(true, Ordering::Relaxed);
                    known
                }
                Err(error) => return Err(error),
            };
            self.change(
                |state| state.attempt == attempt,
                |state| (state.phase, state.tools, state.error) = (Phase::Connected(link.clone()), tools, None),
            );
            let wanted = self.until(|state| matches!(state.phase, Phase::Listing(_)));
            connection.ended.run_until_cancelled(wanted).await.ok_or_else(|| Error::tool(failure::CLOSED))?;
        }
    }
}
