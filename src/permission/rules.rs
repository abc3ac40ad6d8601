//! The host's allow, ask and deny rules, and which of them an operation meets.

use std::{
    cell::LazyCell,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use ts_rs::TS;

use super::{
    HostPattern, Policy,
    command::{CommandPattern, Match, Script, fits},
    path_pattern::PathPattern,
    question::script_in,
};
use crate::{
    error::{Error, Result},
    event::Operation,
    sandbox::Dialect,
};

/// Rules such as `bash(git push *)`, `read(*.pem)`, `edit(docs/**)`, `network(*.github.com)` and `mcp_tracker_*`.
/// Deny beats ask, and ask beats allow.
#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(deny_unknown_fields, default)]
#[ts(rename = "PermissionRules")]
pub struct RuleOptions {
    /// What goes ahead where the preset would ask.
    #[ts(as = "Option<_>", optional)]
    pub allow: Vec<String>,
    /// What needs approval under every preset.
    #[ts(as = "Option<_>", optional)]
    pub ask: Vec<String>,
    /// What is refused under every preset.
    #[ts(as = "Option<_>", optional)]
    pub deny: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Rules {
    /// Deny rules come first, and allow rules last.
    list: Vec<Rule>,
    /// Where relative paths start, also for a tool that has a workspace of its own.
    pub(super) workspace: PathBuf,
}

#[derive(Debug)]
pub struct Rule {
    /// As the host wrote it.
    pub text: String,
    pub effect: Effect,
    subject: Subject,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

#[derive(Debug)]
enum Subject {
    /// A tool's name in lower case, in which `*` stands for any text.
    Tool(String),
    Bash(CommandPattern),
    Read(PathPattern),
    Edit(PathPattern),
    Network(HostPattern),
}

/// What the rules make of one operation.
#[derive(Default)]
pub struct Findings<'a> {
    /// The deny and ask rules that match it, or may.
    pub objections: Vec<(&'a Rule, Match)>,
    pub is_allowed: bool,
}

impl Rules {
    /// Relative paths start at the workspace of `policy`. It follows links, so it may block.
    pub fn parse(options: &RuleOptions, policy: &Policy) -> Result<Self> {
        let RuleOptions { allow, ask, deny } = options;
        let mut rules = Vec::new();
        for (name, effect, texts) in
            [("deny", Effect::Deny, deny), ("ask", Effect::Ask, ask), ("allow", Effect::Allow, allow)]
        {
            for text in texts {
                let subject = Subject::parse(text.trim(), effect == Effect::Allow, policy).map_err(|problem| {
                    Error::invalid(format!("Invalid rule \"{text}\" in rules.{name}: {problem}."))
                })?;
                rules.push(Rule { text: text.trim().into(), effect, subject });
            }
        }
        Ok(Self { list: rules, workspace: policy.cwd.clone() })
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// The deny rules, and then the ask rules.
    fn restrictions(&self) -> impl Iterator<Item = &Rule> {
        self.list.iter().take_while(|rule| rule.effect != Effect::Allow)
    }

    /// Whether a deny or ask rule is about hosts.
    pub fn restricts_network(&self) -> bool {
        self.restrictions().any(|rule| matches!(rule.subject, Subject::Network(_)))
    }

    /// A deny or ask rule that only the sandbox can hold a command to.
    pub fn needing_sandbox(&self) -> Option<&Rule> {
        self.restrictions().find(|rule| !matches!(rule.subject, Subject::Tool(_) | Subject::Bash(_)))
    }

    /// Whether a deny or ask rule names `tool`.
    pub fn restricts_tool(&self, tool: &str) -> bool {
        self.restrictions().any(|rule| rule.names(tool))
    }

    /// The deny and ask rules for reading, with deny rules first.
    pub fn on_reading(&self) -> impl Iterator<Item = (&Rule, &PathPattern)> {
        self.restrictions()
            .filter_map(|rule| if let Subject::Read(paths) = &rule.subject { Some((rule, paths)) } else { None })
    }

    /// The deny and ask rules for editing.
    pub fn on_editing(&self) -> impl Iterator<Item = (&Rule, &PathPattern)> {
        self.restrictions()
            .filter_map(|rule| if let Subject::Edit(paths) = &rule.subject { Some((rule, paths)) } else { None })
    }

    /// The strictest rule against reading `path`.
    pub fn against_reading(&self, path: &Path) -> Option<&Rule> {
        self.on_reading().find(|(_, paths)| paths.matches(path)).map(|(rule, _)| rule)
    }

    /// It may block. A command is parsed only if a rule is about commands.
    pub fn apply(&self, tool: &str, operation: &Operation, policy: &Policy) -> Findings<'_> {
        let text = script_of(operation);
        let script = LazyCell::new(|| match policy.shell_dialect() {
            Dialect::PowerShell => Script::read_powershell(text.unwrap_or_default()),
            Dialect::Bash | Dialect::GitBash => Script::read(text.unwrap_or_default()),
        });
        let is_elsewhere = matches!(operation, Operation::ShellUnrestricted { cwd, .. } if *cwd != self.workspace);
        let meets = |rule: &Rule| match (&rule.subject, operation) {
            // A rule for the `bash` tool is not about the hosts that its commands reach.
            (Subject::Tool(_), Operation::Network { .. }) => tool == "web_fetch" && rule.names(tool),
            // To allow a file tool by its name doesn't open the whole disk to it.
            (Subject::Tool(_), Operation::FileRead { target } | Operation::FileWrite { target, .. }) => {
                rule.names(tool) && (rule.effect != Effect::Allow || policy.is_in_write_root(target))
            }
            (Subject::Tool(_), _) => rule.names(tool) || (text.is_some() && rule.names("bash")),
            (Subject::Bash(pattern), Operation::ShellUnrestricted { command, cwd }) if is_elsewhere => {
                pattern.is_exactly(&script_in(cwd, command))
            }
            (Subject::Bash(pattern), _) => text.is_some_and(|text| pattern.is_exactly(text)),
            (Subject::Read(paths), Operation::FileRead { target })
            | (Subject::Edit(paths), Operation::FileWrite { target, .. }) => paths.matches(target),
            // The diff of a change, and the reason that an edit failed, show what a file holds.
            (Subject::Read(paths), Operation::FileWrite { target, .. }) => {
                rule.effect != Effect::Allow && paths.matches(target) && target.symlink_metadata().is_ok()
            }
            (Subject::Network(hosts), Operation::Network { host, port, .. }) => {
                if rule.effect == Effect::Allow {
                    hosts.opens(host, *port)
                } else {
                    hosts.matches(host, *port)
                }
            }
            _ => false,
        };
        let objections = self.restrictions().map(|rule| match (&rule.subject, text) {
            (Subject::Bash(pattern), Some(text)) => (rule, pattern.find(text, &script)),
            _ => (rule, if meets(rule) { Match::Yes } else { Match::No }),
        });
        let allowing = || self.list.iter().filter(|rule| rule.effect == Effect::Allow);
        let patterns =
            || allowing().filter_map(|rule| if let Subject::Bash(it) = &rule.subject { Some(it) } else { None });
        // What runs in the sandbox needs no allow rule.
        let allows_each_command = || {
            matches!(operation, Operation::ShellUnrestricted { .. })
                && !is_elsewhere
                && patterns().next().is_some()
                && script.is_plain
                && script.commands.iter().all(|command| patterns().any(|pattern| pattern.allows(command)))
        };
        Findings {
            objections: objections.filter(|(_, found)| *found != Match::No).collect(),
            is_allowed: allowing().any(meets) || allows_each_command(),
        }
    }
}

impl Rule {
    fn names(&self, tool: &str) -> bool {
        matches!(&self.subject, Subject::Tool(pattern) if fits(pattern, &tool.to_ascii_lowercase()))
    }
}

impl Subject {
    fn parse(text: &str, allows: bool, policy: &Policy) -> Result<Self, String> {
        let Some((kind, rest)) = text.split_once('(') else {
            let is_name = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "_-.:*".contains(it));
            let problem = "it must be a tool's name, or one of bash(…), read(…), edit(…) and network(…)";
            return if is_name { Ok(Self::Tool(text.to_ascii_lowercase())) } else { Err(problem.into()) };
        };
        let inner = rest.strip_suffix(')').ok_or("it must end with a closing bracket")?.trim();
        match &*kind.trim_end().to_ascii_lowercase() {
            _ if inner.is_empty() => Err("there is nothing between its brackets".into()),
            "bash" => CommandPattern::parse(inner, allows).map(Self::Bash),
            "read" => PathPattern::parse(inner, allows, policy).map(Self::Read),
            "edit" => PathPattern::parse(inner, allows, policy).map(Self::Edit),
            "network" => inner.parse().map(Self::Network),
            _ => {
                Err("only bash, read, edit and network take a pattern. edit(…) covers every tool that changes a file, \
                      read(…) every tool that reads one, and network(…) covers web_fetch"
                    .into())
            }
        }
    }
}

/// The text that the rules for commands apply to.
fn script_of(operation: &Operation) -> Option<&str> {
    match operation {
        Operation::Shell { command, .. } | Operation::ShellUnrestricted { command, .. } => Some(command),
        Operation::ProcessInput { input, .. } => Some(input),
        _ => None,
    }
}
