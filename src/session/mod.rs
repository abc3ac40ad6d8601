//! One conversation: assembles the journal, the model, the tools and the permissions, and owns their lifecycle.
//!
//! A session does one thing at a time. Whatever runs or changes it first takes its [`Claim`], and does so before
//! any waiting, so that of two calls in a row the second is reliably refused as busy.

mod agents;
mod ask;
mod deferred;
mod delegate;
mod follow_up;
mod healing;
mod loaded_context;
mod mcp;
mod open;
mod options;
mod output;
mod planning;
mod processes;
mod questions;
mod queue;
mod reply;
mod request_hook;
mod run;
mod state;
mod subagent;
#[cfg(test)]
mod tests;
mod title;
mod trace;
mod trace_event;
mod undo;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

pub use self::{
    agents::AgentDefinition,
    follow_up::FollowUp,
    loaded_context::LoadedContext,
    open::{Setup, Storage, ToolChoice},
    options::{ModelChoice, SessionOptions, choose_effort},
    request_hook::Sender,
    run::{Finished, Input, RunOptions},
    subagent::Subagent,
    trace::Trace,
    undo::delete,
};
use self::{reply::ModelConnection, title::Titles};
#[cfg(test)]
pub use self::{request_hook::RequestChange, state::State, trace_event::TraceEntry};
use crate::{
    context::{SystemPrompt, skills::ReadSkill},
    error::{Code, Error, Result},
    event::{ContextBudget, Events, Outcome, RunEvent},
    executor::Executor,
    message::{Effort, Usage},
    permission::Permissions,
    preset::Preset,
    provider::{Budget, Model, ModelRuntime},
    store::{Journal, ModelSelection, Record},
    tool::Toolset,
};

pub struct Session {
    pub id: Arc<str>,
    pub journal: Arc<Journal>,
    pub permissions: Arc<Permissions>,
    pub executor: Arc<Executor>,
    pub loaded: Mutex<LoadedContext>,
    read_skill: Option<Arc<ReadSkill>>,
    /// The session that this one is a sub-agent of, and whose `permissions` it shares.
    parent: Option<Arc<Session>>,
    runtime: Arc<ModelRuntime>,
    budget: Option<Arc<Budget>>,
    fallback: Vec<Arc<Model>>,
    may_stay_quiet: Option<open::MayStayQuiet>,
    options: SessionOptions,
    events: Events,
    system_prompt: SystemPrompt,
    /// All its tools. `tools()` gives those that the model is offered.
    tools: Mutex<Arc<Toolset>>,
    plan_tools: Mutex<planning::PlanTools>,
    /// Its name, if it is a sub-agent.
    agent: Option<String>,
    mcp: Option<mcp::Mcp>,
    pub titles: Titles,
    pub trace: Trace,
    /// One for each of `models()` that has been asked, in that order.
    connections: tokio::sync::Mutex<Vec<ModelConnection>>,
    /// Never locked from within `journal.read`.
    status: Mutex<Status>,
    /// Counts the claims, and the moments between a claim and its follow-up.
    work: TaskTracker,
}

#[derive(Default)]
struct Status {
    model: Arc<Model>,
    effort: Effort,
    /// The id of the queued input whose run has begun, until the input is in the history.
    starting: Option<String>,
    queue_event_is_due: bool,
    /// Whether `abort` was called since the last claim. It may have come too late to stop that work, and must still
    /// keep queued input from following.
    was_aborted: bool,
    /// Whether the run is to stop before its next request.
    stops_after_tools: bool,
    /// Cancels what holds the claim.
    claimed: Option<CancellationToken>,
    closed: bool,
    outcome: Option<Outcome>,
    error: Option<String>,
    context_budget: Option<ContextBudget>,
    /// What the current run has used, with all that it set off.
    usage: Usage,
    /// Counts of the changes that are made without waiting: answers to deferred approvals, and edits of the queue.
    changes_staged: u64,
    changes_saved: u64,
}

/// The right to run or change a session, until it is dropped.
pub struct Claim {
    session: Arc<Session>,
    cancel: CancellationToken,
    _busy: TaskTrackerToken,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // After `settle`, the claim that the session has may be the next one.
        self.session.status.lock().claimed.take_if(|current| *current == self.cancel);
    }
}

impl Status {
    fn check_open(&self) -> Result<()> {
        if self.closed { Err(Error::closed()) } else { Ok(()) }
    }

    fn check_idle(&self) -> Result<()> {
        let message = "The session is busy. Await waitForIdle(), call abort(), or use enqueue().";
        if self.claimed.is_some() { Err(Error::new(Code::SessionBusy, message)) } else { Ok(()) }
    }
}

impl Session {
    pub fn claim(self: &Arc<Self>) -> Result<Claim> {
        self.claim_until(&CancellationToken::new())
    }

    /// A claim whose run is also aborted by `cancel`.
    pub fn claim_until(self: &Arc<Self>, cancel: &CancellationToken) -> Result<Claim> {
        self.claim_with(&mut self.status.lock(), cancel)
    }

    fn claim_with(self: &Arc<Self>, status: &mut Status, cancel: &CancellationToken) -> Result<Claim> {
        status.check_open()?;
        status.check_idle()?;
        self.check_saved()?;
        self.journal.check_writer()?;
        let cancel = status.claimed.insert(cancel.child_token()).clone();
        (status.was_aborted, status.stops_after_tools) = (false, false);
        Ok(Claim { session: self.clone(), cancel, _busy: self.work.token() })
    }

    fn check_saved(&self) -> Result<()> {
        let message = "The session has unsaved messages. Call flush(), or close({ discard: true }) to give them up.";
        if self.journal.has_pending_save() { Err(Error::new(Code::SaveFailed, message)) } else { Ok(()) }
    }

    pub fn model(&self) -> Arc<Model> {
        self.status.lock().model.clone()
    }

    /// Fires when the current run is aborted.
    pub fn cancellation(&self) -> CancellationToken {
        self.status.lock().claimed.as_ref().map(CancellationToken::child_token).unwrap_or_default()
    }

    pub fn abort(&self) {
        let mut status = self.status.lock();
        status.was_aborted = true;
        status.claimed.iter().for_each(CancellationToken::cancel);
    }

    /// Lets the reply and the tool calls that are under way finish, and stops the run before its next request.
    pub fn abort_after_tools(&self) {
        let mut status = self.status.lock();
        (status.was_aborted, status.stops_after_tools) = (true, true);
    }

    /// Waits for the run, and for the queued input that follows it.
    pub async fn wait_for_idle(&self) {
        loop {
            self.work.wait().await;
            // A listener that hears of the end of a run may queue more.
            self.events.caught_up().await;
            if self.work.is_empty() {
                return;
            }
        }
    }

    /// Frees the session at once, unless that would lose something.
    pub fn dispose(&self) -> Result<()> {
        let mut status = self.status.lock();
        status.check_idle()?;
        self.check_saved()?;
        if status.changes_saved < status.changes_staged {
            let message = "An answer, or a change to the queue, is still being saved. Await close() instead.";
            return Err(Error::new(Code::SessionBusy, message));
        }
        self.release(&mut status);
        Ok(())
    }

    /// Aborts, saves unless told to `discard`, and frees the session. If the save fails it stays open.
    pub async fn close(&self, discard: bool) -> Result<()> {
        self.titles.cancel();
        loop {
            self.abort();
            self.wait_for_idle().await;
            if !discard {
                self.save_staged().await?;
            }
            if !discard && self.journal.has_pending_save() {
                self.journal.commit().await?;
            }
            self.stop_processes("when the session closed").await;
            self.journal.load_long_results().await;
            let mut status = self.status.lock();
            if status.claimed.is_none() {
                self.release(&mut status);
                break;
            }
        }
        if let Some(servers) = self.own_mcp() {
            servers.close().await;
        }
        self.wait_for_title().await;
        self.trace.flush().await;
        self.journal.released().await;
        Ok(())
    }

    fn release(&self, status: &mut Status) {
        self.release_with(status, Journal::release);
    }

    fn release_with(&self, status: &mut Status, release_journal: fn(&Journal)) {
        if !std::mem::replace(&mut status.closed, true) {
            self.titles.cancel();
            if self.parent.is_none() {
                self.executor.approvals.set_handler(false);
                self.executor.questions.set_handler(false);
                self.executor.context.processes.kill_all();
                self.executor.context.shell.release();
                self.executor.checkpoints.release();
            }
            self.own_mcp().inspect(|servers| servers.stop());
            release_journal(&self.journal);
        }
    }

    /// Saves the changes that were made without waiting, if there are any.
    pub async fn save_staged(&self) -> Result<()> {
        let Status { changes_staged, changes_saved, .. } = *self.status.lock();
        if changes_saved == changes_staged {
            return Ok(());
        }
        let saved = self.journal.save().await;
        // After a failure it is the journal that knows what is left to save.
        let mut status = self.status.lock();
        status.changes_saved = status.changes_saved.max(changes_staged);
        saved
    }

    /// Completes a save that failed.
    pub async fn flush(&self) -> Result<()> {
        self.save_staged().await?;
        if self.journal.has_pending_save() { self.journal.commit().await } else { self.journal.check_writer() }
    }

    fn emit(&self, event: RunEvent<'_>) {
        self.events.emit(event.into());
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The messages are most often about to be freed too, so only a later writer reads them back from the file.
        self.release_with(&mut self.status.lock(), Journal::unlock);
    }
}

impl Claim {
    pub async fn set_model(self, choice: ModelChoice, effort: Option<Effort>) -> Result<()> {
        let session = &self.session;
        let model = choice.resolve(&session.runtime)?;
        session.runtime.connect(&model)?;
        session.budget.iter().try_for_each(|budget| budget.admit(&model))?;
        let effort = options::choose_effort(&model, effort, Some(session.status.lock().effort))?;
        let record = Record::Model { model: selection(&model, effort) };
        session.permissions.policy.hide_keys(session.runtime.key_variables(&model.provider));
        session.connections.lock().await.clear();
        {
            let mut status = session.status.lock();
            (status.model, status.effort, status.context_budget) = (Arc::new(model), effort, None);
        }
        session.journal.record(record).await
    }

    pub async fn set_preset(self, permission_preset: Preset) -> Result<()> {
        if permission_preset < self.session.permissions.chosen_preset() {
            self.session.executor.context.processes.stop_above(permission_preset).await;
        }
        self.session.permissions.set_preset(permission_preset);
        self.session.emit(RunEvent::PermissionChanged { permission_preset });
        self.session.journal.record(Record::Preset { permission_preset }).await
    }
}

fn selection(model: &Model, effort: Effort) -> ModelSelection {
    let effort = (effort != Effort::Default).then_some(effort);
    ModelSelection { provider: model.provider.clone(), id: model.id.clone(), effort }
}
