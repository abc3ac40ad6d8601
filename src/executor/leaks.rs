//! The executor's two defences against leaks: it masks secrets in results, and it knows which URLs the model was given.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use url::Url;

use super::{
    Executor,
    provenance::{Provenance, mentions},
};
use crate::{
    error::{Code, Error, Result},
    event::{Operation, ToolOutput},
    json,
    message::Block,
    permission::{Access, Permissions},
    secret::{Secrets, is_dotenv},
    task::blocking,
    tool::{Arguments, Changes, CheckedTool, ToolContext, limit, output},
    workspace::real_path,
};

const ABORTED: &str = "This call was aborted by the user. It may have had part of its effect.";

/// Whether the secrets of the file at `path` may be learnt. Rules don't count, since an approved command may still
/// print a file that a rule closes.
fn may_learn(permissions: &Permissions, path: &Path) -> bool {
    let policy = &permissions.policy;
    policy.preset_read_access(permissions.preset(), &real_path(&policy.cwd.join(path))) == Access::Allowed
}

/// The paths of dotenv files in `texts`, whose words end at white space, at the shell's signs and at any of `ends`.
fn named_files<'a>(texts: impl Iterator<Item = &'a str>, ends: &str) -> BTreeSet<PathBuf> {
    let is_end = |c: char| c.is_whitespace() || "\"'`;|&<>()=".contains(c) || ends.contains(c);
    let words = texts.filter(|text| text.contains(".env")).flat_map(|text| text.split(is_end));
    words.map(Path::new).filter(|word| is_dotenv(word)).map(PathBuf::from).collect()
}

/// Learns the secrets of the `named` files, which start at the workspace. It blocks.
fn learn_named(secrets: &Secrets, permissions: &Permissions, named: &BTreeSet<PathBuf>) {
    let policy = &permissions.policy;
    let files = named.iter().map(|path| policy.cwd.join(policy.env.expand(path))).filter(|path| path.is_file());
    secrets.add_files(files, |path| may_learn(permissions, path));
}

/// Learns the secrets in all folders of the workspace of `context`, and those of the `named` files.
pub(super) async fn learn_workspace(context: &ToolContext, named: BTreeSet<PathBuf>) {
    let (secrets, permissions) = (context.secrets.clone(), context.permissions.clone());
    let learn = move || {
        secrets.add_folder(&permissions.policy.cwd, |path| may_learn(&permissions, path));
        learn_named(&secrets, &permissions, &named);
        Ok(())
    };
    _ = blocking(learn).await;
}

impl Executor {
    /// Brings the secrets up to date for a call with these `arguments`. The search of the workspace is `deep` once in
    /// each run, and whenever an argument names a dotenv file, since a command may mean one in any folder. A file that
    /// the search doesn't reach counts once an argument gives its path.
    pub async fn learn_secrets(&self, arguments: &Arguments, deep: bool) {
        let named = named_files(arguments.values().filter_map(|value| value.as_str()), "");
        let deep = deep || !named.is_empty();
        let searches = self.has_workspace && (deep || self.context.secrets.is_stale());
        if !searches && named.is_empty() {
            return;
        }
        let (secrets, permissions) = (self.context.secrets.clone(), self.context.permissions.clone());
        let learn = move || {
            if searches {
                secrets.refresh(&permissions.policy.cwd, deep, |path| may_learn(&permissions, path));
            }
            learn_named(&secrets, &permissions, &named);
            Ok(())
        };
        _ = blocking(learn).await;
    }

    /// Whether `tool` is from `createBashTool`, and has a workspace that is not the session's. `context` is the one that
    /// the tool runs with.
    pub(super) fn has_own_workspace(&self, tool: &CheckedTool, context: &ToolContext) -> bool {
        let (own, shared) = (&context.permissions, &self.context.permissions);
        let is_searched = self.has_workspace && own.policy.cwd == shared.policy.cwd;
        tool.effects.changes == Changes::WhatPresetAllows && !Arc::ptr_eq(own, shared) && !is_searched
    }

    /// Learns the secrets that a call of `tool` may have written, before its `output` is masked.
    pub(super) async fn learn_written(
        &self,
        tool: &CheckedTool,
        arguments: &Arguments,
        output: Option<&ToolOutput>,
        context: &ToolContext,
    ) {
        let before = context.secrets.masker();
        self.learn_secrets(arguments, false).await;
        let writes_anywhere = tool.effects.changes != Changes::DeclaredFiles;
        if (writes_anywhere && self.has_workspace) || self.has_own_workspace(tool, context) {
            // `grep` puts a colon after each file's name.
            let named = output.map(|output| named_files(output.content.iter().filter_map(Block::as_text), ":"));
            learn_workspace(context, named.unwrap_or_default()).await;
        }
        if let Some(output) = output.filter(|_| !Arc::ptr_eq(&before, &context.secrets.masker())) {
            output::mask_saved(output, context).await;
        }
    }

    /// Refuses a call that would write a mask over its secret, as one that rewrites the whole file would.
    pub(super) fn check_no_mask(&self, arguments: &Arguments) -> Result<()> {
        let masker = self.context.secrets.masker();
        let text = if masker.is_empty() { String::new() } else { json::to_string(arguments) };
        let Some(mask) = masker.find_mask(&text) else { return Ok(()) };
        let advice = "Leave its line as it is, and edit around it";
        Err(Error::tool(format!("This call did not run: {mask} only stands for a key or a password. {advice}.")))
    }

    /// The result with its secrets masked. That comes before any cut, which could leave half a secret.
    pub(super) fn mask(&self, outcome: Result<ToolOutput>) -> ToolOutput {
        let mut output = outcome.unwrap_or_else(|error| match error.code {
            Code::Aborted => ToolOutput::error(ABORTED),
            _ => ToolOutput::error(error.message),
        });
        let masker = self.context.secrets.masker();
        for block in &mut output.content {
            // A file can be neither masked nor cut, so its text takes its place if it needs either.
            if let Block::File { text: Some(text), .. } = block
                && (!limit::fits(text) || matches!(masker.mask(text), Cow::Owned(_)))
            {
                *block = Block::text(std::mem::take(text));
            }
            if let Block::Text { text, .. } = block
                && let Cow::Owned(masked) = masker.mask(text)
            {
                *text = masked;
            }
        }
        if let Some(details) = output.details.as_mut().filter(|_| !masker.is_empty()) {
            masker.mask_json(Arc::make_mut(details));
        }
        output
    }

    /// Whether `operation` fetches a URL that can't carry data out, and so needs no decision.
    pub(super) fn is_given_url(&self, operation: &Operation, system_prompt: &str) -> bool {
        let Operation::Network { url: Some(url), .. } = operation else { return false };
        Url::parse(url).is_ok_and(|url| {
            let Provenance { has_untrusted_text, was_given } = self.provenance(Some(&url));
            !has_untrusted_text || was_given || mentions(system_prompt, &url)
        })
    }

    /// Whether the context holds a web page, a search result or an MCP result.
    pub fn has_untrusted_text(&self) -> bool {
        self.provenance(None).has_untrusted_text
    }

    /// A sub-agent's task may repeat anything of its parent's conversation, so that counts as its own.
    fn provenance(&self, url: Option<&Url>) -> Provenance {
        let own =
            self.journal.read(|history| Provenance::of(url, history, self.max_history_turns, self.parent.is_none()));
        let parent = self.parent.as_ref().map(|parent| parent.provenance(url)).unwrap_or_default();
        Provenance {
            has_untrusted_text: own.has_untrusted_text || parent.has_untrusted_text,
            was_given: own.was_given || parent.was_given,
        }
    }
}
