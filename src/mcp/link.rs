//! The requests that go over a connection. Results are plain JSON, so that one malformed item doesn't fail the rest.

use std::{collections::HashSet, future::pending, time::Duration};

use rmcp::{
    ErrorData, Peer, RoleClient, ServiceError,
    model::{CancelledNotificationParam, ClientRequest, ProgressNotificationParam, RequestId, ServerResult},
    service::PeerRequestOptions,
};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    client::{Client, Tracked},
    failure,
    pause::Pause,
};
use crate::{
    error::{Error, Result},
    event::RunEvent,
    text::clip,
    tool::ToolContext,
};

const MAX_ITEMS: usize = 2000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Reports of progress extend a call up to this, or to its own timeout if that is longer.
const LONGEST_CALL: Duration = Duration::from_secs(3600);
/// How often a server may ask for more input before it answers one request.
const MAX_ROUNDS: usize = 16;
const MAX_PROGRESS_BYTES: usize = 1000;

/// A handle for sending requests over a connection.
#[derive(Clone)]
pub struct Link {
    pub peer: Peer<RoleClient>,
    pub client: Client,
    /// Held while the user signs in.
    pub sign_in: Pause,
}

/// What a server says of itself when it connects.
#[derive(Clone, Default, PartialEq)]
pub struct About {
    pub instructions: Option<String>,
    pub has_tools: bool,
    pub has_resources: bool,
    pub has_prompts: bool,
}

impl Link {
    pub fn about(&self) -> About {
        self.peer.peer_info().map_or_else(About::default, |server| About {
            instructions: server.instructions.clone(),
            has_tools: server.capabilities.tools.is_some(),
            has_resources: server.capabilities.resources.is_some(),
            has_prompts: server.capabilities.prompts.is_some(),
        })
    }

    /// The items under `key` on every page that `method` gives. Unless the server `must_have` them, its error means
    /// that there are none.
    pub async fn list(&self, method: &str, key: &str, must_have: bool) -> Result<Vec<Value>> {
        let (mut items, mut seen, mut params) = (Vec::new(), HashSet::new(), json!({}));
        loop {
            let mut page = match self.request(method, params, PAGE_TIMEOUT, None).await {
                Err(ServiceError::McpError(_)) if !must_have => return Ok(items),
                page => page.map_err(|error| Error::tool(failure::of_request(&error)))?,
            };
            items.extend(page.get_mut(key).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default());
            if items.len().max(seen.len()) > MAX_ITEMS {
                return Err(Error::tool(format!("It lists over {MAX_ITEMS} {key} or pages.")));
            }
            match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty() && seen.insert(cursor.to_string())) {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(items),
            }
        }
    }

    /// Sends a request, and again with the input that the server asks for. Its progress and its questions go to the
    /// call of `context`. Dropping it cancels the request.
    pub async fn request(
        &self,
        method: &str,
        mut params: Value,
        limit: Duration,
        context: Option<&ToolContext>,
    ) -> Result<Value, ServiceError> {
        let original = params.clone();
        for answered in 0.. {
            let result = self.send(typed(method, params)?, limit, context).await?;
            if result["resultType"] != "input_required" {
                return Ok(result);
            }
            if answered == MAX_ROUNDS {
                break;
            }
            let mut responses = Map::new();
            for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
                responses
                    .insert(key.clone(), self.client.answer(request, context).await.map_err(ServiceError::McpError)?);
            }
            params = original.clone();
            if !responses.is_empty() {
                params["inputResponses"] = responses.into();
            }
            if let Some(state) = result.get("requestState") {
                params["requestState"] = state.clone();
            }
        }
        let problem = format!("It asked for input more than {MAX_ROUNDS} times, which is the limit");
        Err(ServiceError::McpError(ErrorData::internal_error(problem, None)))
    }

    /// The timeout is kept here and not by the library, because it must stand still while a person is waited for.
    async fn send(
        &self,
        request: ClientRequest,
        limit: Duration,
        context: Option<&ToolContext>,
    ) -> Result<Value, ServiceError> {
        let mut tracked = context.map(|context| self.client.track(context));
        let (start, longest) = (Instant::now(), LONGEST_CALL.max(limit));
        let (mut deadline, latest) = (start + limit, start + longest);
        let handle = self.peer.send_request_with_option(request, PeerRequestOptions::no_options()).await?;
        tracked.iter().for_each(|tracked| *tracked.call.id.lock() = Some(handle.id.clone()));
        let (token, mut open) =
            (handle.progress_token.clone(), CancelOnDrop(&self.peer, Some(handle.id.clone()), "aborted"));
        let mut response = std::pin::pin!(handle.await_response());
        let result = loop {
            tokio::select! {
                biased;
                report = next_report(&mut tracked) => if let Some(context) = context && report.progress_token == token {
                    deadline = deadline.max(latest.min(Instant::now() + limit));
                    report_progress(context, &report);
                },
                result = &mut response => break result,
                () = sleep_until(deadline) => {
                    let asked = tracked.as_ref().and_then(|tracked| tracked.call.pause.extend(limit));
                    let Some(later) = asked.or_else(|| self.sign_in.extend(limit)) else {
                        open.2 = "request timeout";
                        return Err(ServiceError::Timeout { timeout: if deadline < latest { limit } else { longest } });
                    };
                    deadline = later;
                }
            }
        };
        open.1 = None;
        // A report and the result may both have come since the reports were last looked at.
        while let Some(tracked) = &mut tracked
            && let Ok(report) = tracked.progress.try_recv()
        {
            if report.progress_token == token {
                report_progress(&tracked.call.context, &report);
            }
        }
        match result? {
            ServerResult::CustomResult(result) => Ok(result.0),
            typed => serde_json::to_value(typed).map_err(|_| ServiceError::UnexpectedResponse),
        }
    }
}

/// The request as the library's own type, from which it derives headers.
fn typed(method: &str, params: Value) -> Result<ClientRequest, ServiceError> {
    let invalid = |_| ServiceError::UnexpectedResponse;
    if method == "tools/call" {
        // This spares a call, whose arguments may be large, from being tried as each other kind of request.
        return Ok(rmcp::model::CallToolRequest::new(serde_json::from_value(params).map_err(invalid)?).into());
    }
    serde_json::from_value(json!({ "method": method, "params": params })).map_err(invalid)
}

async fn next_report(tracked: &mut Option<Tracked<'_>>) -> ProgressNotificationParam {
    if let Some(tracked) = tracked
        && let Some(report) = tracked.progress.recv().await
    {
        return report;
    }
    pending().await
}

fn report_progress(context: &ToolContext, report: &ProgressNotificationParam) {
    let ToolContext { call_id: tool_call_id, tool_name, events, secrets, .. } = context;
    let shown = |text: &str| failure::printable(&clip(&secrets.masker().mask(text), MAX_PROGRESS_BYTES));
    let (message, progress, total) = (report.message.as_deref().map(shown), report.progress, report.total);
    events.emit(RunEvent::McpProgress { tool_call_id, tool_name, progress, total, message: message.as_deref() }.into());
    let count = total.map_or_else(|| progress.to_string(), |total| format!("{progress}/{total}"));
    let output = &message.map_or_else(|| format!("{count}\n"), |message| format!("{count} {message}\n"));
    events.emit(RunEvent::ToolExecutionUpdate { tool_call_id, tool_name, output, value: None }.into());
}

/// The connection, the request while it is open, and the reason to give for cancelling it.
struct CancelOnDrop<'a>(&'a Peer<RoleClient>, Option<RequestId>, &'static str);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some((id, runtime)) = self.1.take().zip(tokio::runtime::Handle::try_current().ok()) {
            let (peer, notice) = (self.0.clone(), CancelledNotificationParam::new(Some(id), Some(self.2.into())));
            runtime.spawn(async move { timeout(PAGE_TIMEOUT, peer.notify_cancelled(notice)).await });
        }
    }
}
