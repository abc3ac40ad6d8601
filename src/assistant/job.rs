//! A message that a chat has to handle, and the delivery of its answer.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Address, Assistant, Outbound, command::Command, pending, scheduler::Shutdown};
use crate::error::{Code, Error, Result};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// A message from the bus, with its metadata.
    Bus(Option<Map<String, Value>>),
    /// A `processDirect` call, with the id to report progress under, if the caller wants progress.
    Direct(Option<u32>),
    #[default]
    Schedule,
    /// A sub-agent's result, with how many sub-agents in a row led to it.
    Report(u32),
}

/// The fields that are serialised are those that `pending` saves.
#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    /// Also the id of its prompt. Ids sort in the order in which jobs are to be recovered.
    pub id: String,
    pub address: Address,
    pub origin: Origin,
    pub sender: Option<String>,
    pub content: String,
    pub media: Vec<String>,
    /// How often it has been started after a kill.
    pub restarts: u32,
    /// Whether an earlier assistant left it unanswered.
    #[serde(skip)]
    pub is_recovered: bool,
    /// Where it is saved until it is answered.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    #[serde(skip)]
    pub cancel: CancellationToken,
    #[serde(skip)]
    waiter: Option<oneshot::Sender<Result<String>>>,
}

impl Origin {
    /// Builds an outbound message to the chat, with `marks` added to its metadata.
    pub fn message(&self, address: &Address, content: String, marks: Value) -> Outbound {
        let mut metadata = if let Self::Bus(metadata) = self { metadata.clone() } else { None };
        let reply_to = match metadata.as_ref().and_then(|metadata| metadata.get("messageId")) {
            Some(Value::String(id)) => Some(id.clone()),
            Some(Value::Number(id)) => Some(id.to_string()),
            _ => None,
        };
        if let Value::Object(marks) = marks {
            metadata.get_or_insert_default().extend(marks);
        }
        Outbound { reply_to, metadata, ..address.message(content) }
    }
}

impl Job {
    pub fn new(address: Address, origin: Origin, content: String) -> Self {
        Self { id: uuid::Uuid::now_v7().to_string(), address, origin, content, ..Self::default() }
    }

    pub fn recovered_from(self, file: PathBuf) -> Self {
        Self { is_recovered: true, file: Some(file), ..self }
    }

    /// Keeps its file from being removed when it is answered, so that the next start takes it up. False if it has none.
    pub fn leave_for_next_start(&mut self) -> bool {
        self.file.take().is_some()
    }

    pub fn command(&self) -> Option<Command> {
        Command::parse(&self.content)
    }

    pub fn outcome(&mut self) -> impl Future<Output = Result<String>> + use<> {
        let (waiter, outcome) = oneshot::channel();
        self.waiter = Some(waiter);
        async { outcome.await.unwrap_or_else(|_| Err(Error::aborted())) }
    }

    /// Passes `outcome` to the caller that waits for it, if there is one.
    pub fn settle(self, outcome: Result<String>) {
        self.waiter.map(|waiter| waiter.send(outcome));
    }

    /// Publishes `outcome` to the chat, and passes it to the caller that waits for it.
    pub async fn answer(mut self, outcome: Result<String>, assistant: &Assistant, shutdown: &Shutdown) {
        let reply = match &outcome {
            _ if matches!(self.origin, Origin::Direct(_)) => None,
            Ok(text) if text.is_empty() => None,
            Ok(text) => Some((text.clone(), Value::Null)),
            // `/stop` has its own reply.
            Err(_) if self.cancel.is_cancelled() => None,
            Err(error) => {
                assistant.host.report(error, Some(&self.address.session_key));
                let mark = json!({ "_error": { "code": error.code, "message": error.message } });
                Some((self.apology(error), mark))
            }
        };
        let (key, outbound) = (self.address.session_key.clone(), &assistant.bus.outbound);
        // A reply that a channel has seen must not come again after a kill, but one that waits for room must.
        if outbound.size() < outbound.capacity {
            assistant.report_if_failed(pending::forget(&mut self).await, &key);
        }
        if let Some((text, marks)) = reply {
            let message = self.origin.message(&self.address, text, marks);
            assistant.report_if_failed(assistant.publish(message, shutdown).await, &key);
        }
        assistant.report_if_failed(pending::forget(&mut self).await, &key);
        self.settle(outcome);
    }

    /// What the chat is told of a failure. The error's message may name the host's files, provider and account.
    fn apology(&self, error: &Error) -> String {
        match error.code {
            Code::SessionBusy => "Too many messages are waiting, so I left this one out. Send it again later.".into(),
            _ if self.command() == Some(Command::New) => {
                "Sorry, an error kept me from archiving this conversation, so it goes on as it was.".into()
            }
            Code::ContextBudgetExceeded => "Sorry, that is too long for me. Send less, or start anew with /new.".into(),
            code => format!("Sorry, I ran into an error ({}).", json!(code).as_str().unwrap_or_default()),
        }
    }
}
