//! Questions for the host. A request goes up as an event, and its answer comes down through `respond`.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use ts_rs::TS;

use crate::{
    error::{Error, Result},
    event::{ApprovalOutcome, ApprovalRequest, ApprovalResult, Events, Operation, RunEvent},
};

/// The host's answer. `allowed-session` is for MCP and host tools, and covers that tool's later calls too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
#[ts(rename = "ApprovalDecision")]
pub enum Decision {
    AllowedOnce,
    AllowedSession,
    Rejected,
}

pub struct Approvals {
    session_id: String,
    events: Events,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_handler: bool,
    pending: Vec<(ApprovalRequest, oneshot::Sender<ApprovalOutcome>)>,
    allowed_tools: HashSet<String>,
}

impl Approvals {
    pub fn new(session_id: String, events: Events) -> Self {
        Self { session_id, events, state: Mutex::default() }
    }

    /// Says whether anyone is there to answer. When the last one leaves, open requests end as unavailable.
    pub fn set_handler(&self, present: bool) {
        let mut state = self.state.lock();
        state.has_handler = present;
        if !present {
            state.pending.clear();
        }
    }

    pub fn pending(&self) -> Vec<ApprovalRequest> {
        self.state.lock().pending.iter().map(|(request, _)| request.clone()).collect()
    }

    pub fn request(&self, tool: &str, call_id: &str, reason: String, operation: Operation) -> ApprovalRequest {
        ApprovalRequest {
            request_id: uuid::Uuid::new_v4().to_string(),
            session_id: self.session_id.clone(),
            tool_name: tool.into(),
            tool_call_id: call_id.into(),
            reason,
            operation,
        }
    }

    pub async fn ask(
        &self,
        request: ApprovalRequest,
        cancel: &CancellationToken,
        timeout: Option<Duration>,
    ) -> ApprovalResult {
        let (sender, answer) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if names_a_tool(&request.operation) && state.allowed_tools.contains(&request.tool_name) {
                return ApprovalResult { request, outcome: ApprovalOutcome::AllowedSession };
            }
            if state.has_handler {
                state.pending.push((request.clone(), sender));
            } else {
                drop(sender);
            }
        }
        self.events.emit(RunEvent::ApprovalRequested { request: &request }.into());
        let outcome = tokio::select! {
            biased;
            () = cancel.cancelled() => ApprovalOutcome::Cancelled,
            outcome = answer => outcome.unwrap_or(ApprovalOutcome::Unavailable),
            () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => ApprovalOutcome::TimedOut,
        };
        self.state.lock().pending.retain(|(open, _)| open.request_id != request.request_id);
        let result = ApprovalResult { request, outcome };
        self.events.emit(RunEvent::ApprovalResolved { result: &result }.into());
        result
    }

    /// Answers a request. False if it is not open in this session.
    pub fn respond(&self, session_id: &str, request_id: &str, decision: Decision) -> Result<bool> {
        let mut state = self.state.lock();
        let open = state.pending.iter().position(|(open, _)| open.request_id == request_id);
        let Some(index) = open.filter(|_| session_id == self.session_id) else { return Ok(false) };
        if decision == Decision::AllowedSession && !names_a_tool(&state.pending[index].0.operation) {
            return Err(Error::invalid("allowed-session is only for MCP and host tools. Answer allowed-once."));
        }
        let (request, sender) = state.pending.remove(index);
        let outcome = match decision {
            Decision::AllowedOnce => ApprovalOutcome::AllowedOnce,
            Decision::Rejected => ApprovalOutcome::Rejected,
            Decision::AllowedSession => {
                state.allowed_tools.insert(request.tool_name);
                ApprovalOutcome::AllowedSession
            }
        };
        Ok(sender.send(outcome).is_ok())
    }
}

fn names_a_tool(operation: &Operation) -> bool {
    matches!(operation, Operation::McpTool { .. } | Operation::HostTool { .. })
}
