//! What to tell the model about a command that failed, where the sandbox may be the cause. The kernel doesn't say what
//! it refused, so this goes by how programs report a refusal.

use std::path::Path;

use crate::{
    permission::Access,
    preset::Preset,
    sandbox::{Tree, os},
    tool::{ToolContext, process},
    workspace::real_path,
};

const FILE_REFUSALS: &[&str] = &[
    "permission denied",
    "operation not permitted",
    "read-only file system",
    "device or resource busy",
    "eacces",
    "eperm",
    "erofs",
];

const NETWORK_REFUSALS: &[&str] =
    &["network is unreachable", "could not resolve host", "failure in name resolution", "enetunreach", "eai_again"];

/// How programs report that nothing listens on a port.
const NO_LISTENER: &[&str] =
    &["couldn't connect to server", "could not connect to server", "connection refused", "econnrefused"];

const LOOPBACK: &[&str] = &["localhost", "127.0.0.1", "::1", "0.0.0.0"];

const PROCESS_TOOLS: &[&str] = &["kill", "pkill", "killall", "pgrep", "ps", "jobs", "lsof", "fuser"];

/// How many numbers of one command are tried as ports.
const MAX_PORTS: usize = 8;

const HOW_TO_ASK: &str = "If that is the cause and the task needs it, ask by running the command again with \
                          sandbox_permissions \"require_escalated\" and a justification.";

const LISTED_PORTS_ONLY: &str = " They can listen only on a port that the user lists in sandbox.network.allow, as \
                                 127.0.0.1:3000, with sandbox.publish set.";

/// A command that failed.
pub struct Failure<'a> {
    pub command: &'a str,
    pub cwd: &'a Path,
    pub preset: Preset,
    pub output: &'a str,
}

impl Failure<'_> {
    /// What would help. A hint that blames the sandbox also counts among the run's denials.
    pub fn hint(&self, context: &ToolContext) -> Option<String> {
        let (output, policy) = (self.output.to_ascii_lowercase(), &context.permissions.policy);
        let is_local = mentions(&output, LOOPBACK) || mentions(self.command, LOOPBACK);
        let found_no_server = is_local && mentions(&output, NO_LISTENER);
        if !self.preset.is_restricted() {
            return found_no_server.then(|| confined_server(context))?;
        }
        let hosts_port = found_no_server.then(|| self.port_of_host(context)).flatten();
        if found_no_server && hosts_port.is_none() {
            return Some(no_listener(context));
        }
        let is_about_ours = |line: &str| mentions(line, &["kill"]) && !context.processes.running().is_empty();
        let is_refusal = |line: &&str| mentions(&line.to_ascii_lowercase(), FILE_REFUSALS) && !is_about_ours(line);
        let mut refusals = self.output.lines().filter(is_refusal).take(20);
        let reason = if refusals.any(|line| !self.is_due_to_mode(line, context)) {
            self.limits(context)
        } else if let Some(port) = hosts_port {
            format!(
                "The {} preset runs commands with no network of the host's, so the server on its port {port} is out of \
                 reach until the user lists 127.0.0.1:{port} in sandbox.network.allow.",
                self.preset
            )
        } else if !policy.shares_host_network()
            && (mentions(&output, NETWORK_REFUSALS) || mentions(&output, NO_LISTENER))
        {
            self.network(context)
        } else {
            return None;
        };
        context.deny(reason.clone(), HOW_TO_ASK);
        Some(format!("{reason} {HOW_TO_ASK}"))
    }

    fn network(&self, context: &ToolContext) -> String {
        let why = match context.permissions.policy.sandbox.network.is_enabled() {
            false => "with no network; the user can list hosts in sandbox.network.allow",
            true => "with no DNS and no direct connections; use HTTP or HTTPS, through $HTTPS_PROXY",
        };
        format!("The {} preset runs commands {why}.", self.preset)
    }

    /// A port that the command or its output names, if a server outside the sandbox listens on it.
    fn port_of_host(&self, context: &ToolContext) -> Option<u16> {
        let is_about_loopback = |line: &&str| mentions(line, LOOPBACK);
        let lines = self.output.lines().chain(self.command.lines()).filter(is_about_loopback);
        let numbers = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '.'));
        let mut ports = numbers.filter_map(|number| number.parse().ok()).take(MAX_PORTS);
        let mut listening = Tree::host_ports();
        // Without namespaces, the session's own servers are in that list too.
        let confined = context.processes.infos().into_iter().filter(|process| process.confined);
        confined.flat_map(|process| process.ports).for_each(|own| _ = listening.remove(&own.port));
        ports.find(|port| listening.contains(port)).filter(|_| !context.permissions.policy.shares_host_network())
    }

    fn limits(&self, context: &ToolContext) -> String {
        let (policy, preset) = (&context.permissions.policy, self.preset);
        let writes = match preset {
            Preset::ReadOnly => "$TMPDIR",
            _ => "the workspace (less git's hooks, its settings that run programs, and start-up files) and $TMPDIR",
        };
        let reads = if policy.jail { "only the workspace and installed programs" } else { "no credentials" };
        let network = if policy.sandbox.network.is_enabled() { "" } else { ", with no network" };
        let servers = if context.shell.network.has_listed_ports_only() { LISTED_PORTS_ONLY } else { "" };
        format!("The {preset} preset lets commands read {reads} and write only {writes}{network}.{servers}")
    }

    /// Whether `line` is the shell's report of a script that may be read but lacks the mode to be run, as in
    /// "bash: line 1: ./build.sh: Permission denied". It would fail outside the sandbox too.
    fn is_due_to_mode(&self, line: &str, context: &ToolContext) -> bool {
        let Some(name) = line.strip_suffix(": Permission denied").and_then(|start| start.rsplit(": ").next()) else {
            return false;
        };
        let path = real_path(&self.cwd.join(name));
        let is_run =
            self.command.split(['\n', ';', '&', '|', '(']).any(|part| part.split_whitespace().next() == Some(name));
        is_run
            && matches!(context.permissions.policy.read_access(self.preset, &path), Access::Allowed)
            && os::lacks_right_to_run(&path)
    }
}

fn no_listener(context: &ToolContext) -> String {
    let running = context.processes.running();
    let standing: String = running.iter().rev().take(3).map(|process| format!(" {}", process.describe())).collect();
    let advice = match (process::is_offered(context), running.is_empty()) {
        (false, _) => "A server ends with its command, so start and use it in one.",
        (true, true) => "If the server is yours, start it with background: true.",
        (true, false) => "If it is still starting, wait for it with process read.",
    };
    format!("Nothing that this session started listens on that port.{standing} {advice}")
}

/// For an unconfined command that found no server: one in the sandbox may be on a loopback of its own.
fn confined_server(context: &ToolContext) -> Option<String> {
    let process =
        context.processes.infos().into_iter().find(|process| process.confined && !process.ports.is_empty())?;
    Some(format!("Process {} listens inside the sandbox. To reach it, run the command without escalation.", process.id))
}

/// A confined command can't see or signal what another has started, and `kill` says only that there is no such process.
pub fn about_other_processes(command: &str, preset: Preset, context: &ToolContext) -> Option<String> {
    let mut words = command.split(|c: char| !c.is_alphanumeric() && !"-_./".contains(c));
    let running = context.processes.running();
    (preset.is_restricted() && !running.is_empty() && words.any(|word| PROCESS_TOOLS.contains(&word))).then(|| {
        let ids: Vec<_> = running.iter().map(|process| process.id()).collect();
        format!(
            "A command can't see or signal the processes of other calls ({}). Use process list and stop.",
            ids.join(", ")
        )
    })
}

/// Whether a word of `text` starts with one of `phrases`.
fn mentions(text: &str, phrases: &[&str]) -> bool {
    let starts_a_word = |(at, _)| !text[..at].ends_with(|before: char| before.is_alphanumeric());
    phrases.iter().any(|phrase| text.match_indices(phrase).any(starts_a_word))
}
