//! One reply, from request to finished message.

use std::num::NonZeroU64;

use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use ts_rs::TS;

use super::{Client, Draft, Model, Request};
use crate::{error::Error, event::Sink, message::AssistantMessage, task::cancellable};

/// When to try a request again, and when to give up on it.
#[derive(Clone, Copy, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(optional_fields)]
pub struct RetryOptions {
    /// Default: 4.
    pub max_retries: Option<u32>,
    /// How long a provider may stay silent.
    pub idle_timeout_ms: Option<NonZeroU64>,
}

/// The reply as far as it came, and why it broke off if it did.
pub struct Reply {
    pub message: AssistantMessage,
    pub error: Option<Error>,
}

pub async fn complete(
    client: &mut dyn Client,
    model: &Model,
    request: &Request,
    _retry: RetryOptions,
    events: &dyn Sink,
    cancel: &CancellationToken,
) -> Reply {
    let mut draft = Draft::new(model, events);
    let error = cancellable(cancel, client.stream(request, &mut draft)).await.err();
    Reply { message: draft.finish(error.as_ref()), error }
}
