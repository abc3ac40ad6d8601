//! `delegate`: hands a task to a sub-agent, and waits for its answer.

use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    Session, Subagent,
    agents::{AgentDefinition, Agents},
};
use crate::{
    error::{Error, Result},
    event::{Event, Events, MessageEvent, RunEvent, Sink, ToolOutput},
    message::ToolSpec,
    preset::Preset,
    tool::{self, Arguments, Changes, CheckedTool, Effects, Plan, Tool, ToolContext},
};

const MOST_AT_ONCE: usize = 8;
/// The name of the sub-agent that `delegation: true` gives, which only reads.
pub const UNNAMED: &str = "delegate";

pub struct Delegate {
    /// Weak, because the session holds its tools.
    session: OnceLock<Weak<Session>>,
    places: Semaphore,
    agents: Agents,
    /// Whether a call may leave out `agent`.
    has_unnamed: bool,
}

#[derive(Deserialize)]
struct Input {
    agent: Option<String>,
    task: String,
}

impl Delegate {
    pub fn new(agents: Agents, has_unnamed: bool) -> Arc<Self> {
        Arc::new(Self { session: OnceLock::new(), places: Semaphore::new(MOST_AT_ONCE), agents, has_unnamed })
    }

    pub fn serve(&self, session: &Arc<Session>) {
        self.session.get_or_init(|| Arc::downgrade(session));
    }

    fn session(&self) -> Result<Arc<Session>> {
        self.session.get().and_then(Weak::upgrade).ok_or_else(Error::closed)
    }
}

impl Tool for Delegate {
    fn spec(&self) -> ToolSpec {
        let task = json!({ "type": "string" });
        if self.agents.is_empty() {
            let description = "Give an independent task to a fresh agent with read-only tools, and get its answer. It \
                               sees nothing of this conversation. Calls in one reply run at once.";
            return tool::spec("delegate", description, json!({ "task": task }), &["task"]);
        }
        let mut description = "Give an independent task to a fresh agent, and get its answer. It sees nothing of this \
                               conversation. Agents that only read run at once. The agents are:"
            .to_owned();
        description.extend(self.agents.iter().map(|(name, agent)| format!("\n- {name}: {}", agent.description.trim())));
        if self.has_unnamed {
            description += "\nLeave out agent for a general one that only reads.";
        }
        let agent = json!({ "type": "string", "enum": self.agents.keys().collect::<Vec<_>>() });
        let required: &[_] = if self.has_unnamed { &["task"] } else { &["agent", "task"] };
        tool::spec("delegate", &description, json!({ "agent": agent, "task": task }), required)
    }

    fn effects(&self) -> Effects {
        Effects { is_delegable: false, ..Effects::READ_ONLY }
    }

    /// An agent that can write takes its turn, as any other call that writes.
    fn runs_alone(&self, arguments: &Arguments) -> bool {
        let agent = arguments.get("agent").and_then(|name| self.agents.get(name.as_str()?));
        let (Some(agent), Ok(session)) = (agent, self.session()) else { return false };
        let is_confined_to_reading =
            agent.permission_preset == Some(Preset::ReadOnly) || session.permissions.is_planning();
        session.tools().iter().filter(|tool| agent.gets(tool)).any(|tool| match tool.effects.changes {
            Changes::Nothing => false,
            Changes::WhatPresetAllows => !is_confined_to_reading,
            Changes::DeclaredFiles | Changes::Anything => true,
        })
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { agent, task } = tool::typed(arguments)?;
        Ok(Plan::new([], async move {
            let _place = context.cancel.run_until_cancelled(self.places.acquire()).await.ok_or_else(Error::aborted)?;
            let (parent, unnamed) = (self.session()?, AgentDefinition::default());
            let named = agent.as_ref().and_then(|name| self.agents.get(name));
            let name = agent.as_deref().unwrap_or(UNNAMED);
            let subagent = Subagent {
                task,
                name,
                definition: named.unwrap_or(&unnamed),
                tools: &|tool: &CheckedTool| named.map_or(tool.effects.is_delegable, |agent| agent.gets(tool)),
                events: Arc::new(Relay { agent: name.into(), call: context.clone() }) as Events,
                cancel: &context.cancel,
            };
            Ok(ToolOutput::text(subagent.run(parent, Some(&context.call_id)).await?))
        }))
    }
}

/// Passes a sub-agent's events on to its session's listeners.
struct Relay {
    agent: String,
    call: ToolContext,
}

#[async_trait]
impl Sink for Relay {
    fn emit(&self, event: Event<'_>) {
        let (agent, tool_call_id) = (&*self.agent, &*self.call.call_id);
        self.call.events.emit(RunEvent::SubagentEvent { agent, tool_call_id, event: &event }.into());
        if let Event::Run(RunEvent::ToolExecutionStart { tool_name, .. }) = event {
            self.call.report(&format!("{tool_name}\n"), None);
        }
    }

    fn delta(&self, index: usize, text: &str) {
        self.emit(MessageEvent::Delta { index, text }.into());
    }

    async fn flush(&self) {
        self.call.events.flush().await;
    }

    async fn caught_up(&self) {
        self.call.events.caught_up().await;
    }
}
