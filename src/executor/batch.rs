//! Answers the tool calls of one reply. Neighbouring calls that are safe in parallel run at once, and the others one by
//! one. Results keep the calls' order, and every call gets one, also when the run is aborted.
//!
//! The exception is a call whose request for approval is deferred. It stays open, with the calls yet to start.

use std::sync::{Arc, OnceLock};

use futures_util::{StreamExt, future, stream::FuturesOrdered};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Executor, NOT_RUN, Repeats};
use crate::{
    error::{Error, Result},
    event::{MessageEvent, ToolOutput},
    message::{Message, ToolResultMessage},
    store::{Entry, OpenCall},
    task::blocking,
    tool::{
        Toolset,
        file::Intent,
        repair::{Assumed, repair},
    },
};

const MOST_AT_ONCE: usize = 16;

const INTERRUPTED: &str = "This call was interrupted: the process ended while it ran. It may or may not have had \
                           its effect, so check before you repeat it.";

const GIVEN_UP: &str = "This agent was stopped before it finished. It may have done part of its task.";

/// What the calls of one reply run with.
pub struct Batch<'a> {
    pub tools: &'a Toolset,
    pub system_prompt: &'a str,
    pub cancel: &'a CancellationToken,
    pub repeats: &'a Repeats,
    /// Whether these are the first calls of their run.
    pub is_first: bool,
    /// The first failure to save. No call starts after it.
    pub failure: OnceLock<Error>,
}

impl Batch<'_> {
    /// Notes a failure to save, and gives the error for a call that it keeps from starting.
    pub(super) fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error);
        Error::tool(NOT_RUN)
    }
}

impl Executor {
    /// The calls of the last reply that have no result yet.
    pub fn open_calls(&self) -> Vec<OpenCall> {
        let heeded = |open: &OpenCall| match self.may_defer {
            true => open.clone(),
            false => OpenCall {
                started: open.started || open.subagent.is_some(),
                deferral: None,
                subagent: None,
                ..open.clone()
            },
        };
        self.journal.read(|history| history.open_calls().iter().map(heeded).collect())
    }

    pub async fn answer(&self, calls: &[OpenCall], batch: Batch<'_>) -> Result<()> {
        // From here on a call has its tool's own name and its repaired arguments: in events, hooks, approvals and results.
        let repaired = |mut open: OpenCall| {
            let assumed = repair(Arc::make_mut(&mut open.call), batch.tools);
            (open, assumed)
        };
        let calls: Vec<_> = calls.iter().cloned().map(repaired).collect();
        batch.repeats.start_reply();
        let is_parallel = |(open, _): &(OpenCall, Assumed)| {
            let tool = batch.tools.find(&open.call.name);
            !open.started
                && open.waits_for().is_empty()
                && tool.is_ok_and(|tool| tool.effects.is_parallel && !tool.runs_alone(&open.call.arguments))
        };
        let groups = calls.chunk_by(|a, b| is_parallel(a) && is_parallel(b)).flat_map(|all| all.chunks(MOST_AT_ONCE));
        let (mut is_waiting, mut is_first) = (false, batch.is_first);
        for group in groups {
            is_waiting |= !group[0].0.waits_for().is_empty();
            if is_waiting {
                break;
            }
            let may_run = batch.failure.get().is_none() && !group[0].0.started && !batch.cancel.is_cancelled();
            for (open, _) in group.iter().filter(|_| may_run) {
                self.learn_secrets(&open.call.arguments, std::mem::take(&mut is_first)).await;
            }
            let mut results = FuturesOrdered::new();
            for (open, assumed) in group {
                let batch = &batch;
                results.push_back(async move {
                    match may_run {
                        true => (open, self.execute(&open.call, assumed, batch).await),
                        false => (open, Some(self.abandoned(open).await)),
                    }
                });
            }
            // The calls go on while a result is saved. One that stood still could hold the journal, which the save needs.
            let (sender, mut finished) = mpsc::unbounded_channel();
            let run = async move {
                while let Some(result) = results.next().await {
                    _ = sender.send(result);
                }
            };
            let record = async {
                while let Some((open, output)) = finished.recv().await {
                    match output {
                        Some(output) => {
                            _ = self
                                .record(output.answering(&open.call), may_run)
                                .await
                                .map_err(|error| batch.fail(error))
                        }
                        None => is_waiting = true,
                    }
                }
            };
            future::join(run, record).await;
        }
        batch.failure.into_inner().or(is_waiting.then(Error::approval_pending)).map_or(Ok(()), Err)
    }

    /// Gives each open call a result without running it, because a new prompt takes its place.
    pub async fn abandon_open_calls(&self) -> Result<()> {
        for open in self.open_calls() {
            let result = self.abandoned(&open).await.answering(&open.call);
            self.record(ToolResultMessage { from_earlier_prompt: Some(true), ..result }, false).await?;
        }
        Ok(())
    }

    /// Saves `result` and tells the listeners. If its call `has_run`, they have its content already.
    async fn record(&self, mut result: ToolResultMessage, has_run: bool) -> Result<()> {
        let content = std::mem::take(&mut result.content);
        let message = Arc::new(Message::ToolResult(ToolResultMessage { content, ..result.clone() }));
        self.journal.stage(Entry::Message(message.clone()));
        if has_run {
            self.journal.save().await?;
            self.context.events.emit(MessageEvent::ResultSaved { message: &Message::ToolResult(result) }.into());
        } else {
            self.save(&message).await?;
        }
        self.context.events.flush().await;
        Ok(())
    }

    /// The result of a call that will not run, or not again.
    async fn abandoned(&self, open: &OpenCall) -> ToolOutput {
        let text = match (open.started, &open.subagent) {
            (true, _) => INTERRUPTED,
            (false, Some(_)) => GIVEN_UP,
            (false, None) => return ToolOutput::error(NOT_RUN),
        };
        let (context, has_workspace) = (self.context.clone(), self.has_workspace);
        let settle = move || {
            let left = if has_workspace { Intent::left_behind(&context) } else { Vec::new() };
            Ok(left.iter().filter_map(|intent| intent.settle(&context)).collect::<Vec<_>>())
        };
        let files = blocking(settle).await.unwrap_or_default();
        ToolOutput::error(files.iter().fold(text.to_owned(), |text, files| format!("{text}\n{files}")))
    }
}
