//! Several files can't be changed in one step. So while a call changes them, a file in the workspace says what each was
//! and is to become. If the process is killed, that file stays, and tells the next one how far the call got.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{draft::Draft, locate::may_read};
use crate::{
    error::Result,
    json,
    permission::Access,
    preset::Preset,
    text::read_user_file,
    tool::ToolContext,
    workspace::{Entry, real_entry},
};

/// The file that describes the changes in progress. It is removed when this is dropped.
pub struct Intent(PathBuf);

#[derive(Serialize, Deserialize)]
struct Planned {
    target: String,
    /// The digest of the content, or `None` for no file.
    before: Option<String>,
    after: Option<String>,
    /// Whether it gets the content of a file that the call replaces, so that a kill may leave no other copy.
    takes_over: bool,
}

impl Intent {
    /// Gives `None` where a kill would leave nothing half done, or no session to tell. A workspace whose top folder
    /// can't be written also goes without.
    pub fn write(context: &ToolContext, drafts: &[Draft]) -> Result<Option<Self>> {
        let workspace = &context.permissions.policy.cwd;
        let is_saved = context.session.as_ref().is_some_and(|session| session.log().is_some());
        if drafts.len() < 2 || !is_saved || !workspace.is_dir() {
            return Ok(None);
        }
        let plan = |draft: &Draft| {
            Ok(Planned {
                target: draft.target.to_string_lossy().into(),
                before: draft.digest()?,
                after: draft.outcome.digest(),
                takes_over: draft.outcome.moved_from.is_some_and(|source| drafts[source].after().is_some()),
            })
        };
        let text = json::to_string(&drafts.iter().map(plan).collect::<Result<Vec<_>>>()?);
        let path = workspace.join(format!("{}{}.tmp", prefix(context), uuid::Uuid::new_v4().simple()));
        Ok(Entry::locked(&path).and_then(|mut entry| entry.replace(text.as_bytes())).ok().map(|()| Self(path)))
    }

    /// Those that killed processes have left for this session. It blocks.
    pub fn left_behind(context: &ToolContext) -> Vec<Self> {
        temporary_files(&context.permissions.policy.cwd, &prefix(context)).map(Self).collect()
    }

    /// Tells the model what became of each file, and removes the temporary files that aren't needed. It blocks.
    pub fn settle(&self, context: &ToolContext) -> Option<String> {
        let mut files: Vec<Planned> = serde_json::from_str(&read_user_file(&self.0).ok()??).ok()?;
        files.retain(|file| file.before != file.after);
        // Anything may have written the list, so it must not be a way to test what a closed file holds.
        let digest = |path: &Path| {
            may_read(context, &real_entry(path)).then(|| Draft::open(context, path).and_then(|it| it.digest()).ok())?
        };
        let shown = |path: &Path| context.permissions.policy.shown(path).display().to_string();
        let mut lists = [("Changed", Vec::new()), ("Not changed", Vec::new()), ("Unknown, so check", Vec::new())];
        let mut unmoved = Vec::new();
        for file in &files {
            let now = digest(file.target.as_ref());
            let list = [&file.after, &file.before].iter().position(|it| Some(*it) == now.as_ref()).unwrap_or(2);
            lists[list].1.push(shown(file.target.as_ref()));
            unmoved.extend((file.takes_over && list != 0).then_some(file));
        }
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        let mut lines: Vec<_> = lists.map(|(state, names)| format!("{state}: {}", names.join(", "))).collect();

        // A read-only session may have been approved to change the workspace.
        let (policy, preset) = (&context.permissions.policy, context.permissions.preset().max(Preset::WorkspaceWrite));
        let may_write = |path: &Path| policy.write_access(preset, &real_entry(path)) == Access::Allowed;
        let folders: BTreeSet<_> = files.iter().filter_map(|file| Path::new(&file.target).parent()).collect();
        for spare in folders.into_iter().flat_map(|folder| temporary_files(folder, ".loop-")) {
            let Some(content @ Some(_)) = digest(&spare) else { continue };
            if let Some(file) = unmoved.iter().find(|file| file.after == content) {
                lines.push(format!("What was to be moved to {} is in {}", shown(file.target.as_ref()), shown(&spare)));
            } else if may_write(&spare)
                && files.iter().any(|file| file.after.as_ref().or(file.before.as_ref()) == content.as_ref())
            {
                _ = Entry::locked(&real_entry(&spare)).and_then(|entry| entry.remove());
            }
        }
        Some(lines.join("\n"))
    }
}

impl Drop for Intent {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// How the names of this session's files start.
fn prefix(context: &ToolContext) -> String {
    let id = context.session.as_ref().map(|session| session.read(|history| history.header().id.clone()));
    format!(".loop-{}-", hex::encode(&Sha256::digest(id.unwrap_or_default())[..8]))
}

fn temporary_files(folder: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let is_named_so = move |name: &str| name.starts_with(prefix) && name.ends_with(".tmp");
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(move |entry| entry.file_name().to_str().is_some_and(is_named_so)).map(|entry| entry.path())
}
