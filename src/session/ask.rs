//! Sends a session's requests: to its model, and to the fallback models if that can't serve them.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    Sender, Session,
    trace_event::{Stopwatch, TraceEvent},
};
use crate::{
    error::{Error, Result},
    event::{Purpose, RunEvent, Silent},
    message::AssistantMessage,
    provider::{self, Charge, Client, Model, Reply, Request, Terms},
};

impl Session {
    /// The session's model, and then its fallback models.
    pub(super) fn models(&self) -> Vec<Arc<Model>> {
        let first = self.model();
        let others = self.fallback.iter().filter(|other| other.provider != first.provider || other.id != first.id);
        [&first].into_iter().chain(others).cloned().collect()
    }

    /// One reply from the first of `models` that can give one, to a request that is no part of the conversation, such
    /// as for a summary or a title.
    pub(super) async fn ask_aside(
        &self,
        mut models: &[Arc<Model>],
        mut request: Request,
        purpose: Purpose,
        cancel: &CancellationToken,
    ) -> Result<AssistantMessage> {
        request.session_id = self.id.clone();
        loop {
            request.max_tokens = request.max_tokens.map(|cap| cap.min(models[0].max_tokens));
            let mut client = self.runtime.connect(&models[0])?;
            let reply = self.ask(&mut *client, &models[0], models.len() > 1, &request, purpose, cancel).await;
            self.trace.flush().await;
            match reply.error {
                Some(error) if !reply.withheld && self.falls_back(models, &error) => models = &models[1..],
                error => return error.map_or(Ok(reply.message), Err),
            }
        }
    }

    /// Whether the second of `models` takes over after the first failed with `error`. If so, listeners are told.
    pub(super) fn falls_back(&self, models: &[Arc<Model>], error: &Error) -> bool {
        let [from, to, ..] = models else { return false };
        let is_unavailable = provider::is_unavailable(error);
        if is_unavailable {
            self.report_fallback(from, to, error);
        }
        is_unavailable
    }

    pub(super) fn report_fallback(&self, from: &Model, to: &Model, error: &Error) {
        let (from, to) = (&from.reference(), &to.reference());
        self.listeners_session().emit(RunEvent::ModelFallback { from, to, cause: &error.message });
    }

    /// Every request of the session goes through here.
    pub(super) async fn ask(
        &self,
        client: &mut dyn Client,
        model: &Model,
        has_fallback: bool,
        request: &Request,
        purpose: Purpose,
        cancel: &CancellationToken,
    ) -> Reply {
        let stopwatch = Stopwatch::start();
        let events = &*match purpose {
            Purpose::Reply => self.events.clone(),
            _ => self.trace.watch(Arc::new(Silent)),
        };
        let report = |model: &Model, Charge { usage, estimated }| {
            let (provider, model) = (&*model.provider, &*model.id);
            self.listeners_session().emit(RunEvent::Usage { purpose, provider, model, usage, estimated });
        };
        let may_stay_quiet = || self.may_stay_quiet.as_ref().is_some_and(|may| may());
        let terms = Terms {
            retry: self.options.retry.unwrap_or_default(),
            budget: self.budget.as_deref(),
            has_fallback,
            may_stay_quiet: if matches!(purpose, Purpose::Reply) { Some(&may_stay_quiet) } else { None },
            on_charge: Some(&report),
        };
        let (hooks, agent) = (&self.executor.hooks, self.agent.as_deref());
        let sender = Sender { hooks, runtime: &self.runtime, purpose, agent, events, cancel };
        let (mut reply, model) = sender.send(client, model, request, terms).await;
        // A reply to a request that lacked a tool's result must not be kept or acted on.
        if !matches!(purpose, Purpose::Title)
            && let Err(error) = self.journal.check_reads()
        {
            reply = Reply { usage: reply.usage, ..Reply::withheld(&model, error) };
        }
        // A title is asked for after a run, and would be charged to whichever came next.
        if !matches!(purpose, Purpose::Title) {
            for session in [self].into_iter().chain(self.parent.as_deref()) {
                session.status.lock().usage += reply.usage;
            }
        }
        self.trace.note(TraceEvent::ProviderCall {
            purpose,
            provider: &model.provider,
            model: &model.id,
            span: stopwatch.stop(),
            message_count: request.messages.len(),
            usage: reply.usage,
            stop_reason: reply.message.stop_reason,
            error: reply.error.as_ref().map(Into::into),
        });
        reply
    }

    /// The session that the host listens to, which for a sub-agent is its parent.
    fn listeners_session(&self) -> &Self {
        self.parent.as_deref().unwrap_or(self)
    }
}
