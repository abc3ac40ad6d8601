//! The `process` tool: lists, reads, writes to and stops the commands that `bash` left running.

mod background;
mod command;
mod limiter;
mod table;

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::json;

pub use self::{
    background::{Background, Handover},
    command::{Command, killed_by, not_run},
    table::Processes,
};
use super::{Arguments, Changes, CheckedTool, Effects, Plan, Tool, ToolContext, limit, output::Report, spec, typed};
use crate::{
    error::{Error, Result},
    event::{Operation, ToolOutput},
    message::ToolSpec,
    store::Record,
    task::cancellable,
};

pub const NAME: &str = "process";

/// How long `read` and `write` wait for output, if the call doesn't say.
const DEFAULT_WAIT: Duration = Duration::from_secs(2);

/// The longest that a call may wait for a command, unless the host sets `timeoutSeconds`.
const DEFAULT_CEILING: Duration = Duration::from_secs(600);

/// What Ctrl-C and Ctrl-D send.
const INTERRUPT: &str = "\u{3}";
const END_OF_INPUT: char = '\u{4}';

pub struct ProcessTool;

#[derive(Deserialize)]
struct Input {
    action: Action,
    id: Option<String>,
    input: Option<String>,
    wait: Option<f64>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Read,
    Write,
    Stop,
}

/// Whether the model has this tool, and not only one of the host's with the same name.
pub fn is_offered(context: &ToolContext) -> bool {
    let named = context.tools.iter().find(|spec| spec.name == NAME);
    named.is_some_and(|spec| CheckedTool::builtin(NAME).is_some_and(|ours| Arc::ptr_eq(&ours.spec, spec)))
}

/// The longest that a call may wait for a command. There is no default where nothing can run in the background.
pub fn ceiling(context: &ToolContext, default_timeout: Duration) -> Duration {
    match context.permissions.policy.sandbox.limits.timeout_seconds {
        Some(seconds) => Duration::from_secs(seconds.get().into()),
        None if is_offered(context) => DEFAULT_CEILING.max(default_timeout),
        None => Duration::MAX,
    }
}

/// The text that a call with these `arguments` would write to a process.
pub fn input_of<'a>(context: &ToolContext, arguments: &'a Arguments) -> Option<&'a str> {
    let writes = context.tool_name == NAME && arguments.get("action")? == "write" && is_offered(context);
    arguments.get("input")?.as_str().filter(|_| writes)
}

impl Tool for ProcessTool {
    fn spec(&self) -> ToolSpec {
        let description = "Manage what bash left running. read gives new output.";
        let properties = json!({
            "action": { "type": "string", "enum": ["list", "read", "write", "stop"] },
            "id": { "type": "string" },
            "input": { "type": "string", "description": "Lines for stdin; \\u0003 interrupts, \\u0004 closes" },
            "wait": { "type": "number", "description": "Most seconds to wait for output" },
        });
        spec(NAME, description, properties, &["action"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::WhatPresetAllows)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { action, id, input, wait } = typed(arguments)?;
        if action == Action::List {
            return Ok(Plan::new([], async { Ok(ToolOutput::text(list(context))) }));
        }
        let process = find(id.as_deref(), context)?;
        let input = match (action, input) {
            (Action::Write, input) => Some(input.unwrap_or_default()),
            (_, None) => None,
            (_, Some(_)) => return Err(Error::tool("Nothing was done: input goes only with the action write.")),
        };
        let operation = input.as_ref().map(|input| Operation::ProcessInput {
            id: process.id(),
            command: process.command.clone(),
            input: input.trim_end_matches(END_OF_INPUT).into(),
            confined: process.preset.is_restricted(),
        });
        let wait =
            wait.map_or(DEFAULT_WAIT, |wait| Duration::try_from_secs_f64(wait.max(0.0)).unwrap_or(Duration::MAX));
        let work = async move {
            let wait = wait.min(ceiling(context, Duration::ZERO));
            match input {
                Some(input) => write(&process, &input).await?,
                None if action == Action::Stop => process.stop("was stopped").await,
                None => {}
            }
            process.wait_for_output(wait).await;
            Ok(ToolOutput::text(report(&process, context).into_text()))
        };
        Ok(Plan::new(operation, cancellable(&context.cancel, work)))
    }
}

/// The process with this `id` or, without one, the only one.
fn find(id: Option<&str>, context: &ToolContext) -> Result<Arc<Background>> {
    let only = |processes: Vec<Arc<Background>>| <[_; 1]>::try_from(processes).ok().map(|[process]| process);
    let (found, problem) = match id {
        Some(id) => (context.processes.find(id), format!("No process has the id {:?}.", limit::head(id, 1, 40))),
        None => (only(context.processes.all()), "Give the id of a process.".into()),
    };
    found.ok_or_else(|| Error::tool(format!("{problem}\n{}", list(context))))
}

fn list(context: &ToolContext) -> String {
    let line = |process: &Arc<Background>| {
        let unread = if process.has_unread() { " It has unread output." } else { "" };
        format!("{}{unread} Command: {}\n", process.describe(), limit::head(process.command.trim(), 1, 200).trim_end())
    };
    let lines: String = context.processes.all().iter().map(line).collect();
    if lines.is_empty() { "No process is running.".into() } else { lines }
}

/// Input goes in whole lines, so that rules and hooks never judge half of a command.
async fn write(process: &Background, input: &str) -> Result<()> {
    if !process.is_running() {
        return Err(Error::tool(format!("Nothing was written. {}", process.describe())));
    }
    let text = input.strip_suffix(END_OF_INPUT).unwrap_or(input);
    if input == INTERRUPT {
        process.interrupt();
    } else if input.is_empty() || !text.is_empty() {
        process.write(&format!("{}\n", text.strip_suffix('\n').unwrap_or(text))).await?;
    }
    if text != input {
        process.close_input().await;
    }
    Ok(())
}

/// The new output of `process`, how it stands, and the news of the others.
pub fn report(process: &Background, context: &ToolContext) -> Report {
    // In this order, a process that is said to have ended has no output left.
    let (is_running, standing) = (process.is_running(), process.describe());
    let mut report = process.take_output();
    report.notes.push(if report.output.is_empty() { format!("No new output. {standing}") } else { standing });
    if let Some(journal) = &context.journal {
        if !is_running {
            journal.stage(Record::Process { number: process.number, is_running });
        }
        report.notes.extend(context.processes.take_news(journal));
    }
    report
}
