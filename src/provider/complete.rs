//! One reply, from request to finished message: attempts, the waits between them, and the idle timeout.

use std::{borrow::Cow, num::NonZeroU64, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use serde::Deserialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use ts_rs::TS;

use super::{
    Api, Budget, Charge, Client, Draft, Model, Request,
    draft::{IdleClock, mark_failed},
    refusal,
    spend::Reservation,
    unusable::Unusable,
};
use crate::{
    error::{Code, Error, Result},
    event::{RunEvent, Silent, Sink},
    message::{AssistantMessage, Message, StopReason, Usage},
    task::cancellable,
};

const DEFAULT_RETRIES: u32 = 4;
/// A model that reasons, or a local one that reads a long prompt, can be silent for minutes.
const DEFAULT_IDLE_TIMEOUT_MS: u64 = 300_000;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// A run that would sleep for longer looks hung, so it fails and says when to come back.
const MAX_SERVER_DELAY: Duration = Duration::from_secs(120);
/// The longest wait for a model while another could take the request.
const MAX_DELAY_BEFORE_FALLBACK: Duration = Duration::from_secs(5);
/// An unusable reply is paid for, and a model that has sent three will hardly do better.
const MAX_UNUSABLE_RETRIES: u32 = 2;
const MAX_CAP_CHANGES: u32 = 3;

/// How a request is retried, judged and paid for.
#[derive(Clone, Copy, Default)]
pub struct Terms<'a> {
    pub retry: RetryOptions,
    pub budget: Option<&'a Budget>,
    /// Whether another model can take the request, in which case this one gets at most one retry.
    pub has_fallback: bool,
    /// If given, the reply must be an answer or a call. It may be empty only if this says so when it arrives.
    pub may_stay_quiet: Option<&'a (dyn Fn() -> bool + Sync)>,
    pub on_charge: Option<OnCharge<'a>>,
}

type OnCharge<'a> = &'a (dyn Fn(&Model, Charge) + Sync);

/// When to try a request again, and when to give up on it.
#[derive(Clone, Copy, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(optional_fields)]
pub struct RetryOptions {
    /// Default: 4.
    pub max_retries: Option<u32>,
    /// How long a provider may stay silent. Default: 300,000.
    pub idle_timeout_ms: Option<NonZeroU64>,
}

/// A complete reply, or a partial one with the error that ended it.
pub struct Reply {
    /// The usage of all attempts. `message` has the usage of the last one only.
    pub usage: Usage,
    pub message: AssistantMessage,
    pub error: Option<Error>,
    /// Whether Loop or a hook kept the request from being made or its reply from being used. `message` is then empty.
    pub withheld: bool,
    /// The cap on output, if the provider had it lowered.
    pub lowered_cap: Option<u64>,
}

/// What a failed attempt learned about when to try again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum RetryAdvice {
    #[default]
    BackOff,
    After(Duration),
    /// Retry only if `max_retries` is set. The server has never answered, so its address is probably wrong.
    OnlyIfConfigured,
}

/// `model` with its context window lowered to the one that the server reports. `None` if the server reports none or
/// on an abort; the next request then reports any error.
pub async fn as_served(
    client: &mut dyn Client,
    model: &Model,
    retry: RetryOptions,
    cancel: &CancellationToken,
) -> Option<Model> {
    let window = cancel.run_until_cancelled(client.served_window(retry.idle_timeout())).await??;
    Some(Model { context_window: window.min(model.context_window), ..model.clone() })
}

pub async fn complete(
    client: &mut dyn Client,
    model: &Model,
    request: &Request,
    terms: Terms<'_>,
    events: &dyn Sink,
    cancel: &CancellationToken,
) -> Reply {
    let (mut next, mut used, mut lowered_cap) = (Cow::Borrowed(request), Usage::default(), None);
    let (mut retries, mut unusable_replies, mut cap_changes) = (0, 0, 0);
    let reply = loop {
        let Attempt { mut reply, advice, cap, unusable } = attempt(client, model, &next, terms, events, cancel).await;
        used += reply.usage;
        let Some(error) = reply.error.clone().filter(|_| !reply.withheld) else { break reply };
        if let Some(cap) = refusal::lower_cap(&error, cap).filter(|_| cap_changes < MAX_CAP_CHANGES) {
            cap_changes += 1;
            (next.to_mut().max_tokens, lowered_cap) = (Some(cap), Some(cap));
            let reason = &format!("The cap on the reply is lowered to {cap} tokens. {error}");
            events.emit(RunEvent::RequestAdjusted { reason }.into());
            continue;
        }
        retries += 1;
        let mut delay = match terms.retry.delay(retries, &error, advice) {
            Ok(delay) if terms.has_fallback && (retries > 1 || delay > MAX_DELAY_BEFORE_FALLBACK) => break reply,
            Ok(delay) => delay,
            Err(error) => {
                mark_failed(&mut reply.message, &error);
                break Reply { error: Some(error), ..reply };
            }
        };
        if let Some(unusable) = unusable {
            (unusable_replies, delay) = (unusable_replies + 1, Duration::ZERO);
            if unusable_replies > MAX_UNUSABLE_RETRIES {
                break reply;
            }
            // One empty reply is most often the server's doing, and the same request then works.
            if unusable != Unusable::Empty || unusable_replies > 1 {
                let correction = Arc::new(Message::user(unusable.correction()));
                next.to_mut().messages = request.messages.iter().cloned().chain([correction]).collect();
            }
        }
        let delay_ms = delay.as_millis() as u64;
        events.emit(RunEvent::Retry { attempt: retries, delay_ms, cause: &error.message, error: &error }.into());
        if cancel.run_until_cancelled(sleep(delay)).await.is_none() {
            break Reply::new(Draft::new(model, events), Some(Error::aborted()));
        }
    };
    Reply { usage: used, lowered_cap, ..reply }
}

struct Attempt {
    reply: Reply,
    advice: RetryAdvice,
    /// The cap on output that the request had.
    cap: u64,
    unusable: Option<Unusable>,
}

/// Sends `request` once, and pays for it.
async fn attempt(
    client: &mut dyn Client,
    model: &Model,
    request: &Request,
    terms: Terms<'_>,
    events: &dyn Sink,
    cancel: &CancellationToken,
) -> Attempt {
    let reserved = terms.budget.map(|budget| cancellable(cancel, budget.reserve(model, request)));
    let reservation = match OptionFuture::from(reserved).await.transpose() {
        Ok(reservation) => reservation,
        Err(error) => {
            let reply = Reply::withheld(model, error);
            return Attempt { reply, advice: RetryAdvice::default(), cap: 0, unusable: None };
        }
    };
    let capped =
        reservation.as_ref().map(|reservation| Request { max_tokens: Some(reservation.output), ..request.clone() });
    let request = capped.as_ref().unwrap_or(request);
    let mut draft = Draft::new(model, events);
    let (idle_clock, started, mut client_failed) = (draft.idle_clock(), std::time::Instant::now(), false);
    let streamed = async {
        tokio::select! {
            biased;
            outcome = client.stream(request, &mut draft) => outcome.inspect_err(|_| client_failed = true),
            error = idle_timeout_error(&idle_clock, terms.retry.idle_timeout(), model) => Err(error),
        }
    };
    let outcome = cancellable(cancel, streamed).await;
    let (advice, cap) = (draft.advice, request.output_cap(model));
    if let Err(error) = outcome {
        // A host's provider that fails before it yields is taken not to have reached a model.
        let is_blank = draft.is_empty() && draft.usage == Usage::default();
        draft.unsent |= model.api == Api::Host && client_failed && is_blank && error.code != Code::Aborted;
        terms.pay(model, Charge::of_failure(model, request, &draft, &error, started.elapsed()), reservation, false);
        return Attempt { reply: Reply::new(draft, Some(error)), advice, cap, unusable: None };
    }
    let mut reply = Reply::new(draft, None);
    let reached_cap = reply.message.stop_reason == StopReason::Length;
    // A reply that the budget cut short counts as failed, so that `resume()` asks for it again.
    let cut = terms.pay(model, Charge::of_reply(model, request, &reply.message), reservation, reached_cap);
    let unusable = terms.may_stay_quiet.and_then(|may_stay_quiet| {
        Unusable::find(&reply.message, model, request).filter(|found| *found != Unusable::Empty || !may_stay_quiet())
    });
    reply.error = cut.or(unusable.map(|unusable| unusable.error(model)));
    reply.error.iter().for_each(|error| mark_failed(&mut reply.message, error));
    Attempt { reply, advice, cap, unusable }
}

impl Terms<'_> {
    fn pay(
        &self,
        model: &Model,
        charge: Charge,
        reservation: Option<Reservation<'_>>,
        reached_cap: bool,
    ) -> Option<Error> {
        let cut = reservation.and_then(|reservation| reservation.settle(&charge.usage, reached_cap));
        if let Some(on_charge) = self.on_charge.filter(|_| charge.usage != Usage::default()) {
            on_charge(model, charge);
        }
        cut
    }
}

async fn idle_timeout_error(idle_clock: &IdleClock, limit: Duration, model: &Model) -> Error {
    while let Some(left) = limit.checked_sub(idle_clock.silent_for()) {
        sleep(left).await;
    }
    let message = format!(
        "Provider {} timed out: it sent nothing for {} ms. If the model needs longer, raise retry.idleTimeoutMs.",
        model.provider,
        limit.as_millis()
    );
    Error { retryable: true, ..Error::new(Code::ProviderError, message) }
}

impl RetryOptions {
    fn idle_timeout(self) -> Duration {
        Duration::from_millis(self.idle_timeout_ms.map_or(DEFAULT_IDLE_TIMEOUT_MS, NonZeroU64::get))
    }

    /// How long to wait after failed attempt number `attempt`, or the error to give up with.
    fn delay(self, attempt: u32, error: &Error, advice: RetryAdvice) -> Result<Duration> {
        let default = if advice == RetryAdvice::OnlyIfConfigured { 0 } else { DEFAULT_RETRIES };
        if !error.retryable || attempt > self.max_retries.unwrap_or(default) {
            return Err(error.clone());
        }
        match advice {
            RetryAdvice::After(delay) if delay > MAX_SERVER_DELAY => {
                let message =
                    format!("{} It asks for a wait of {} s; resume after that.", error.message, delay.as_secs());
                Err(Error { message, ..error.clone() })
            }
            // Jitter keeps sessions that failed together from coming back together.
            RetryAdvice::After(delay) => Ok(delay.mul_f64(1.0 + fastrand::f64() / 10.0)),
            _ => {
                let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(attempt - 1)).min(MAX_DELAY);
                Ok(delay.mul_f64(1.0 - fastrand::f64() / 2.0))
            }
        }
    }
}

impl Reply {
    /// For a request that `error` kept from being sent, or whose reply it makes unfit for use.
    pub fn withheld(model: &Model, error: Error) -> Self {
        Self { withheld: true, ..Self::new(Draft::new(model, &Silent), Some(error)) }
    }

    fn new(draft: Draft<'_>, error: Option<Error>) -> Self {
        Self {
            usage: draft.priced_usage(),
            message: draft.finish(error.as_ref()),
            error,
            withheld: false,
            lowered_cap: None,
        }
    }
}
