//! Turns the path that a model wrote into the one to open. A name that doesn't exist stands for the one in its folder
//! that looks the same, as a screenshot's does, whose space before "AM" is a narrow one.

use std::path::{Component, Path, PathBuf};

use super::{
    lookalike::{ascii_form, fold},
    suggest,
};
use crate::{
    error::{Error, Result},
    event::Operation,
    permission::Access,
    sandbox,
    tool::ToolContext,
    workspace::real_path,
};

const MAX_PATH_BYTES: usize = 4096;

pub struct Located {
    /// The absolute path to open, with its links still in it.
    pub named: PathBuf,
    /// Tells the model that a look-alike was taken.
    pub note: Option<String>,
    /// The read of the path as it was written, if its look-alike lies where the model may not look. That is asked for
    /// first, so that a refusal tells nothing of what is there.
    pub first_request: Option<Operation>,
    /// The workspace's likely file, if the path needs permission and may be invented.
    pub advice: Option<String>,
}

/// This blocks.
pub fn locate(context: &ToolContext, path: &str) -> Result<Located> {
    let written = context.shell.host_path(absolute(context, path)?, context.permissions.preset())?;
    let is_outside = !written.starts_with(&context.permissions.policy.cwd) || path.contains("../");
    let needs_permission = is_outside && !may_read(context, &real_path(&written));
    let advice = needs_permission.then(|| suggest::same_name(context, &written)).flatten();
    let mut located = Located { named: written, note: None, first_request: None, advice };
    if !path.contains(may_have_lookalike) || located.named.symlink_metadata().is_ok() {
        return Ok(located);
    }
    let (mut found, mut is_unlisted) = (PathBuf::new(), false);
    for component in located.named.components() {
        let next = found.join(component);
        let name = component.as_os_str().to_str().filter(|_| matches!(component, Component::Normal(_)));
        let Some(name) = name.filter(|name| name.contains(may_have_lookalike) && next.symlink_metadata().is_err())
        else {
            found = next;
            continue;
        };
        let folder = real_path(&found);
        match &lookalikes(context, &folder, name)[..] {
            [only] => {
                is_unlisted |= !may_read(context, &folder) || !may_read(context, &folder.join(only));
                found.push(only);
            }
            several @ [_, _, ..] if several.iter().all(|name| may_read(context, &folder.join(name))) => {
                let names: Vec<_> = several.iter().map(|name| format!("\"{}\"", name.escape_default())).collect();
                let names = names.join(" and ");
                return Err(Error::tool(format!("{path} doesn't exist, and {names} both look like it. Name one.")));
            }
            _ => found = next,
        }
    }
    if found != located.named {
        let shown = context.permissions.policy.shown(&found).display();
        located.note = Some(format!("Assumed {shown}, whose name differs only in Unicode form, spaces or quotes."));
        located.first_request = is_unlisted.then(|| Operation::FileRead { target: real_path(&located.named) });
        located.named = found;
    }
    Ok(located)
}

fn may_have_lookalike(character: char) -> bool {
    !character.is_ascii() || " '\"".contains(character)
}

/// The names in the real `folder` that look like `name`, in order. What is hidden is left out.
fn lookalikes(context: &ToolContext, folder: &Path, name: &str) -> Vec<String> {
    // People do name two files apart by a hyphen and a dash.
    let dashes = |name: &str| name.chars().filter(|&it| ascii_form(it) == '-').collect::<String>();
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|other| fold(other).eq(fold(name)) && dashes(other) == dashes(name))
        .filter(|other| !matches!(access(context, &real_path(&folder.join(other))), Access::Refused(_)))
        .collect();
    names.sort();
    names
}

fn access(context: &ToolContext, real: &Path) -> Access {
    context.permissions.policy.read_access(context.permissions.preset(), real)
}

/// Whether the tools may read the `real` path without asking.
pub fn may_read(context: &ToolContext, real: &Path) -> bool {
    access(context, real) == Access::Allowed
}

/// The `path` that a model wrote, with `~` or a variable at its start expanded. This blocks.
pub fn absolute(context: &ToolContext, path: &str) -> Result<PathBuf> {
    if path.len() > MAX_PATH_BYTES || path.contains('\0') {
        return Err(Error::tool(format!("A path may have at most {MAX_PATH_BYTES} bytes, and no NUL character.")));
    }
    let policy = &context.permissions.policy;
    let path = &*policy.spelt(path)?;
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let variable = first.strip_prefix('$').map(|name| name.trim_start_matches('{').trim_end_matches('}'));
    let is_variable = |name: &&str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    let has_sandbox = || sandbox::has_worked(&policy.env) || sandbox::why_none(&policy.env).is_none();
    let start = match variable.filter(is_variable).filter(|_| !policy.cwd.join(first).exists()) {
        None => return Ok(policy.cwd.join(policy.env.expand(path)).components().collect()),
        Some("PWD") => policy.cwd.clone(),
        Some("HOME") => policy.env.expand("~"),
        Some("TMPDIR") if context.permissions.preset().is_restricted() && has_sandbox() => {
            context.shell.temp_folder()?.temp.clone()
        }
        Some("TMPDIR") => policy.env.temp(),
        Some(_) => return Err(Error::tool(format!("{first} is not expanded in a path. Write the path out."))),
    };
    Ok(policy.cwd.join(start).join(rest.trim_start_matches('/')).components().collect())
}
