//! The `bash` tool: runs one command, and tells the model its output and how it ended. What runs on after the call goes
//! to the session's table of processes.

mod hint;
mod live;
mod unconfined;

use std::{path::PathBuf, process::ExitStatus, time::Duration};

use serde::Deserialize;
use serde_json::json;

use self::{hint::Failure, live::LiveOutput};
use super::{
    Arguments, Changes, Effects, Plan, Tool, ToolContext, file,
    output::Transcript,
    process::{self, Command, Handover, killed_by, not_run},
    spec, typed,
};
use crate::{
    error::{Error, Result},
    event::{Operation, ToolOutput},
    message::ToolSpec,
    preset::Preset,
    sandbox::{Exit, pipe},
    shell::ShellCommand,
    task::blocking,
    workspace::real_path,
};

/// How long a command that is stopped gets to heed SIGTERM.
const STOP_GRACE: Duration = Duration::from_millis(200);

/// How long a call waits for the first output of a command in the background.
const START_TIME: Duration = Duration::from_millis(1500);

const NO_BACKGROUND: &str = "The command was not run: nothing can run in the background here. Leave background out, \
                             and start and use the process in one command.";

pub struct Bash {
    /// The timeout of a call that gives none.
    pub default_timeout: Duration,
    /// Folders to add to the end of `PATH`. Confined commands can read them.
    pub extra_path: Vec<PathBuf>,
}

impl Default for Bash {
    fn default() -> Self {
        Self { default_timeout: Duration::from_secs(120), extra_path: Vec::new() }
    }
}

#[derive(Deserialize)]
struct Input {
    command: String,
    cwd: Option<String>,
    timeout: Option<f64>,
    #[serde(default)]
    background: bool,
    sandbox_permissions: Option<String>,
    justification: Option<String>,
}

impl Tool for Bash {
    fn spec(&self) -> ToolSpec {
        let description = "Run a bash command in the workspace. Each call is a new shell with no stdin. Put temporary \
                           files in $TMPDIR.";
        let seconds = format!("Seconds, default {}", self.default_timeout.as_secs_f64());
        let properties = json!({
            "command": { "type": "string" },
            "cwd": { "type": "string" },
            "background": { "type": "boolean", "description": "For servers and watchers" },
            "timeout": { "type": "number", "description": seconds },
            "sandbox_permissions": {
                "type": "string",
                "enum": ["use_default", "require_escalated"],
                "description": "require_escalated asks the user to run it outside the sandbox",
            },
            "justification": { "type": "string", "description": "Why it needs escalation" },
        });
        spec("bash", description, properties, &["command"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::WhatPresetAllows)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let input: Input = typed(arguments)?;
        let asked = match input.timeout {
            Some(seconds) if seconds > 0.0 => Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
            Some(_) => return Err(Error::tool("timeout must be a number of seconds above 0.")),
            None => None,
        };
        let ceiling = process::ceiling(context, self.default_timeout);
        let limit = asked.unwrap_or(self.default_timeout).min(ceiling);
        let timeout = Timeout { limit, is_highest: limit == ceiling, was_lowered: asked > Some(ceiling) };
        if input.background {
            check_background(context)?;
        }
        if input.command.contains('\0') {
            return Err(Error::tool("The command has a NUL character in it, which bash can't take."));
        }
        let preset = context.permissions.preset();
        let escalates = preset.is_restricted()
            && (unconfined::is_only_way(context).await?
                || input.sandbox_permissions.as_deref() == Some("require_escalated"));
        let cwd = match input.cwd.clone() {
            Some(cwd) => {
                let own = context.clone();
                blocking(move || file::absolute(&own, &cwd).map(|path| real_path(&path))).await?
            }
            None => context.permissions.policy.cwd.clone(),
        };
        let preset = if escalates { Preset::DangerFullAccess } else { preset };
        let operation = Operation::shell(input.command.clone(), cwd.clone(), preset.is_restricted());
        let command =
            ShellCommand { text: input.command, preset, extra_path: self.extra_path.clone(), cwd, input: None };
        let work = async move {
            if input.background { start(command, context).await } else { run(command, timeout, context).await }
        };
        Ok(Plan { justification: input.justification, ..Plan::new([operation], work) })
    }
}

struct Timeout {
    limit: Duration,
    /// Whether no call may have a longer one.
    is_highest: bool,
    /// Whether the call asked for a longer one.
    was_lowered: bool,
}

impl Timeout {
    fn describe_expiry(&self, context: &ToolContext) -> String {
        let advice = match (self.is_highest, process::is_offered(context)) {
            (false, false) => "If it needs longer, raise timeout.",
            (false, true) => "If it needs longer, raise timeout. For a server, use background: true.",
            (true, false) => "That is the host's limit (sandbox.limits.timeoutSeconds).",
            (true, true) => {
                "That is the host's limit (sandbox.limits.timeoutSeconds). For longer, use background: true."
            }
        };
        format!("The command timed out after {} seconds and was killed. {advice}", self.limit.as_secs_f64())
    }
}

fn check_background(context: &ToolContext) -> Result<()> {
    if process::is_offered(context) { context.processes.check_room() } else { Err(Error::tool(NO_BACKGROUND)) }
}

/// Starts a command in the background, and gives its first output.
async fn start(command: ShellCommand, context: &ToolContext) -> Result<ToolOutput> {
    let (input, reader) = pipe::to_program().map_err(not_run)?;
    let (text, preset, cwd) = (command.text.clone(), command.preset, command.cwd.clone());
    let command = Command::start(ShellCommand { input: Some(reader), ..command }, context).await?;
    let handover = Handover { command, text, preset, transcript: Transcript::new(context), input: Some(input) };
    let started = context.processes.adopt(handover, context);
    if context.cancel.run_until_cancelled(started.wait_for_start(START_TIME)).await.is_none() {
        started.stop("was stopped, because its call was aborted").await;
    }
    let (is_error, mut report) = (started.has_failed(), process::report(&started, context));
    let failure = Failure { command: &started.command, cwd: &cwd, preset, output: &report.output };
    let hint = is_error.then(|| failure.hint(context));
    report.notes.extend(hint.flatten());
    let details = json!({ "exitCode": started.info().exit_code, "processId": started.id() });
    Ok(ToolOutput { is_error, ..ToolOutput::text(report.into_text()) }.with_details(details))
}

enum Ending {
    Exited(Exit),
    Stopped { reason: String, grace: Duration },
}

/// Runs a command until it ends or must be stopped.
async fn run(command: ShellCommand, timeout: Timeout, context: &ToolContext) -> Result<ToolOutput> {
    let (text, preset, cwd) = (command.text.clone(), command.preset, command.cwd.clone());
    let mut command = Command::start(command, context).await?;
    let mut live = LiveOutput { transcript: Transcript::new(context), context, sent: 0 };
    let stopped = |reason, grace| Ending::Stopped { reason, grace };
    let ending = tokio::select! {
        biased;
        exit = command.running.process.wait_for_program() => Ending::Exited(exit?),
        () = context.cancel.cancelled() => stopped("The command was aborted.".into(), STOP_GRACE),
        () = tokio::time::sleep(timeout.limit) => stopped(timeout.describe_expiry(context), STOP_GRACE),
        why = command.watch.exceeded() => stopped(format!("The command was killed, because {why}."), Duration::ZERO),
        never = live.follow(&mut command.output) => match never {},
    };
    let exit_code = if let Ending::Exited(exit) = &ending { exit.status.code() } else { None };
    let (failure, left_processes) = match ending {
        Ending::Exited(exit) => (failure(exit.status), exit.left_processes),
        Ending::Stopped { reason, grace } => {
            command.stop(grace).await;
            (Some(reason), false)
        }
    };
    let mut notes = Vec::from_iter(failure.clone());
    notes.extend(command.running.connection_failures().take());
    notes.extend(command.watch.enforced().map(|why| format!("While the command ran, {why}.")));
    if timeout.was_lowered {
        notes.push(format!("Assumed a timeout of {} seconds, the most that the host allows.", timeout.limit.as_secs()));
    }
    notes.extend(hint::about_other_processes(&text, preset, context));

    let mut report = if left_processes && check_background(context).is_ok() {
        command.output.drain(|bytes| live.push(bytes));
        let report = live.transcript.take();
        let handover = Handover { command, text: text.clone(), preset, transcript: live.transcript, input: None };
        let id = context.processes.adopt(handover, context).id();
        notes.push(format!("What it left running is process {id}. Use the process tool to read or stop it."));
        report
    } else {
        if left_processes {
            command.stop(Duration::ZERO).await;
            let is_full = context.processes.check_room().err();
            notes.push(format!(
                "Background processes were killed.{}",
                is_full.map_or(String::new(), |why| format!(" {why}"))
            ));
        }
        command.finish(|bytes| live.push(bytes));
        live.finish()
    };
    let is_error = failure.is_some();
    let failure = Failure { command: &text, cwd: &cwd, preset, output: &report.output };
    notes.extend(is_error.then(|| failure.hint(context)).flatten());
    notes.extend(context.journal.iter().flat_map(|journal| context.processes.take_news(journal)));
    report.notes.extend(notes);
    if report.output.is_empty() && !is_error {
        report.output = "(no output)".into();
    }
    Ok(ToolOutput { is_error, ..ToolOutput::text(report.into_text()) }.with_details(json!({ "exitCode": exit_code })))
}

fn failure(status: ExitStatus) -> Option<String> {
    let exit_code = || status.code().filter(|&code| code != 0).map(|code| format!("Exit code {code}."));
    killed_by(status).map(|how| format!("The command {how}.")).or_else(exit_code)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        env::Env,
        event::Silent,
        message::text_of,
        permission::{Permissions, Policy},
    };

    fn context(cwd: &std::path::Path) -> ToolContext {
        let policy = Policy::new(cwd.canonicalize().unwrap(), Env::default(), Default::default());
        let permissions = Arc::new(Permissions::new(policy, Preset::WorkspaceWrite));
        ToolContext::new(permissions, crate::secret::Secrets::disabled(), Arc::new(Silent), None)
    }

    fn arguments(command: &str) -> Arguments {
        Arguments::from_iter([("command".into(), command.into())])
    }

    #[tokio::test]
    async fn takes_another_default_timeout_and_more_of_path() {
        let (workspace, tools) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink("/bin/ls", tools.path().join("list")).unwrap();
        let bash = Bash { default_timeout: Duration::from_millis(500), extra_path: vec![tools.path().into()] };
        let command = format!("list {}; sleep 600", tools.path().display());
        let output = bash.plan(arguments(&command), &context(workspace.path())).await.unwrap().work.await.unwrap();
        assert!(text_of(&output.content).starts_with("list\n[The command timed out after 0.5 seconds"), "{output:?}");
        assert!(crate::json::to_string(&bash.spec()).len() < 700);
    }

    #[tokio::test]
    async fn a_dropped_call_leaves_no_process() {
        let workspace = tempfile::tempdir().unwrap();
        let fifo = workspace.path().join("fifo");
        assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        let (bash, context) = (Bash::default(), context(workspace.path()));
        let opened = tokio::select! {
            output = bash.plan(arguments("setsid sleep 600 > fifo & wait"), &context).await.unwrap().work => panic!("{output:?}"),
            opened = tokio::fs::File::open(&fifo) => opened.unwrap(),
        };
        // The end of the file comes when its last writer is gone.
        assert_eq!(std::io::read_to_string(opened.into_std().await).unwrap(), "");
    }
}
