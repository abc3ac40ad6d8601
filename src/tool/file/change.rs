//! The one way in which a file tool changes the disk. If an approval was asked for, the changes are made only if the
//! files are still what they were at the request.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    commit::commit,
    diff::{self, diff},
    draft::{Change, Draft, Outcome},
    intent::Intent,
    locate::{Located, locate, may_read},
    seen, stale_approval, with_notes,
};
use crate::{
    error::{Error, Result},
    event::{Operation, ToolOutput},
    secret::is_dotenv,
    task::blocking,
    tool::{Plan, ToolContext},
    workspace::{real_entry, real_path},
};

/// One change, to the file that the model calls `path`.
pub struct Step {
    pub path: String,
    pub change: Change,
}

pub struct Changed {
    /// The real path, as the model should see it.
    pub path: String,
    pub existed: bool,
    pub exists: bool,
}

/// The plan to apply `change` to `path`. `report` words the result.
pub async fn change(
    context: &ToolContext,
    path: &str,
    change: Change,
    report: impl FnOnce(&Changed) -> String + Send + 'static,
) -> Result<Plan<'static>> {
    change_all(context, vec![Step { path: path.into(), change }], |files| report(&files[0])).await
}

/// The plan to take all the `steps` in order, or none of them. `report` words the result, and gets each file once.
pub async fn change_all(
    context: &ToolContext,
    steps: Vec<Step>,
    report: impl FnOnce(&[Changed]) -> String + Send + 'static,
) -> Result<Plan<'static>> {
    let context = context.clone();
    let job = Arc::new(blocking(move || Job::new(context, steps)).await?);
    let (operations, previewed) = (job.operations(), job.clone());
    let advice = job.paths.iter().find_map(|path| path.located.advice.clone());
    // It is not abandoned on an abort: when it returns, the files are changed or never will be.
    let work = blocking(move || job.apply(report));
    let preview = Arc::new(move |operation| previewed.preview(operation));
    Ok(Plan { preview: Some(preview), advice, ..Plan::new(operations, work) })
}

struct Job {
    context: ToolContext,
    /// The real path of each file, when the call was planned.
    targets: Vec<PathBuf>,
    paths: Vec<NamedPath>,
    /// Each change, with the index of its file and, for a move, that of the destination.
    steps: Vec<(Change, usize, Option<usize>)>,
    /// For each file, what a request for approval showed, or why the change can't be made.
    asked: OnceLock<Vec<Result<Shown>>>,
}

/// A path that the call names.
struct NamedPath {
    located: Located,
    removes: bool,
    /// The index of the file that it led to.
    file: usize,
}

struct Shown {
    before_digest: Option<String>,
    diff: String,
    outcome: Outcome,
}

/// The real path to change. A removal acts on a link itself, and a write acts on its target.
fn resolve(named: &Path, removes: bool) -> PathBuf {
    if removes { real_entry(named) } else { real_path(named) }
}

impl Job {
    fn new(context: ToolContext, steps: Vec<Step>) -> Result<Self> {
        let mut job =
            Self { context, targets: Vec::new(), paths: Vec::new(), steps: Vec::new(), asked: OnceLock::new() };
        for Step { path, change } in steps {
            let file = job.add_path(&path, change.removes())?;
            let destination = if let Change::MoveTo(path) = &change { Some(job.add_path(path, false)?) } else { None };
            job.steps.push((change, file, destination));
        }
        Ok(job)
    }

    /// The index of the file that `path` leads to.
    fn add_path(&mut self, path: &str, removes: bool) -> Result<usize> {
        if path.is_empty() || (path.ends_with(std::path::is_separator) && !removes) {
            return Err(Error::tool(format!("The path must name a file, and {path:?} doesn't.")));
        }
        let located = locate(&self.context, path)?;
        // Once a step has removed a link, its name no longer leads to its target.
        let removed = self.paths.iter().find(|earlier| earlier.removes && earlier.located.named == located.named);
        let removes = removes || removed.is_some();
        let target = resolve(&located.named, removes);
        let file = self.targets.iter().position(|known| *known == target).unwrap_or_else(|| {
            self.targets.push(target);
            self.targets.len() - 1
        });
        self.paths.push(NamedPath { located, removes, file });
        Ok(file)
    }

    fn operations(&self) -> Vec<Operation> {
        let first = self.paths.iter().filter_map(|path| path.located.first_request.clone());
        // A move puts the content where other rules may apply, so it is also a read.
        let moved = self.steps.iter().filter(|(.., destination)| destination.is_some());
        let reads = moved.map(|(_, file, _)| Operation::FileRead { target: self.targets[*file].clone() });
        let writes = self.targets.iter().cloned().map(|target| Operation::FileWrite {
            target,
            before_digest: None,
            after_digest: None,
            diff: String::new(),
        });
        first.chain(reads).chain(writes).collect()
    }

    fn preview(&self, operation: Operation) -> Result<Operation> {
        let asked = self.asked.get_or_init(|| {
            let _guards = lock(&self.targets);
            self.drafts().into_iter().map(|draft| self.show(draft?)).collect()
        });
        // Why an edit failed, and even that it did, tells what the file holds. So where the file may not be read, that
        // needs approval too, and a refusal reads the same either way.
        // A move takes what a file holds to another, whose errors may then tell it too.
        let is_readable = |file: usize| may_read(&self.context, &self.targets[file]);
        let moves_unreadable = self.steps.iter().any(|(_, file, to)| to.is_some() && !is_readable(*file));
        let mut errors = asked.iter().enumerate().filter_map(|(file, shown)| Some((file, shown.as_ref().err()?)));
        let mut files = self.targets.iter().zip(asked);
        if let Some((_, error)) = errors.find(|(file, _)| !moves_unreadable && is_readable(*file)) {
            return Err(error.clone());
        }
        let Operation::FileWrite { target, .. } = operation else { return Ok(operation) };
        let Some((_, Ok(Shown { before_digest, diff, outcome }))) = files.find(|(known, _)| **known == target) else {
            return Ok(Operation::FileRead { target });
        };
        let after_digest = outcome.digest();
        Ok(Operation::FileWrite { target, before_digest: before_digest.clone(), after_digest, diff: diff.clone() })
    }

    fn show(&self, draft: Draft) -> Result<Shown> {
        let diff = diff(&draft, &self.context.secrets.masker(), diff::FOR_APPROVAL).map_err(draft.failed())?;
        Ok(Shown { before_digest: draft.digest()?, diff, outcome: draft.outcome })
    }

    /// What each file is to become. The caller holds the locks.
    fn drafts(&self) -> Vec<Result<Draft<'_>>> {
        for NamedPath { located, file, .. } in &self.paths {
            if is_dotenv(&self.targets[*file]) || is_dotenv(&located.named) {
                self.context.secrets.add_file(&self.targets[*file]);
            }
        }
        let mut drafts: Vec<_> = self.targets.iter().map(|target| Draft::open(&self.context, target)).collect();
        for &(ref change, file, destination) in &self.steps {
            let Ok(draft) = &mut drafts[file] else { continue };
            match (draft.apply(change), destination) {
                (Err(error), _) => drafts[file] = Err(error),
                (Ok(Some(moved)), Some(destination)) => {
                    if let Ok(Err(error)) = drafts[destination].as_mut().map(|draft| draft.receive(moved, file)) {
                        drafts[destination] = Err(error);
                    }
                }
                _ => {}
            }
        }
        drafts
    }

    /// The drafts that were `asked` about, if no file has changed since.
    fn approved_drafts(&self, asked: &[Result<Shown>]) -> Result<Vec<Draft<'_>>> {
        let asked: Vec<_> = asked.iter().map(|shown| shown.as_ref().map_err(Error::clone)).collect::<Result<_>>()?;
        let reopen = |(file, (target, shown)): (usize, (&PathBuf, &Shown))| {
            let mut paths = self.paths.iter().filter(|path| path.file == file);
            if paths.clone().all(|path| resolve(&path.located.named, path.removes) == *target)
                && let Ok(mut draft) = Draft::open(&self.context, target)
                && (paths.any(|path| path.removes) || draft.entry.expect_file().is_ok())
                && draft.digest()? == shown.before_digest
            {
                draft.outcome = shown.outcome.clone();
                return Ok(draft);
            }
            Err(stale_approval(&self.context, target))
        };
        self.targets.iter().zip(asked).enumerate().map(reopen).collect()
    }

    fn apply(&self, report: impl FnOnce(&[Changed]) -> String) -> Result<ToolOutput> {
        let _guards = lock(&self.targets);
        let mut drafts = match self.asked.get() {
            Some(asked) => self.approved_drafts(asked)?,
            None => self.drafts().into_iter().collect::<Result<_>>()?,
        };
        if self.context.cancel.is_cancelled() {
            return Err(Error::aborted());
        }
        let workspace = &self.context.permissions.policy.cwd;
        if self.targets.iter().any(|target| target.starts_with(workspace)) && !workspace.is_dir() {
            return Err(Error::tool(format!("The workspace {} has been removed. Tell the user.", workspace.display())));
        }
        for draft in &mut drafts {
            // After an edit the model knows the file only if it knew it before.
            draft.outcome.is_known = draft.outcome.is_known || draft.is_seen()? == Some(true);
        }
        let masker = self.context.secrets.masker();
        let changing = drafts.iter().filter(|draft| draft.entry.kind().is_some() || draft.after().is_some());
        let diffs = changing.map(|draft| diff(draft, &masker, diff::FOR_RESULT).map_err(draft.failed()));
        let details = serde_json::json!({ "diff": diffs.collect::<Result<String>>()? });
        let _intent = Intent::write(&self.context, &drafts)?;
        commit(&mut drafts)?;
        let mut notes: Vec<_> = self.paths.iter().filter_map(|path| path.located.note.clone()).collect();
        notes.dedup();
        let mut files = Vec::new();
        for draft in &drafts {
            let (path, exists) = (draft.name().to_string(), draft.after().is_some());
            if let Some(Ok(version)) =
                draft.entry.file().filter(|_| exists && draft.outcome.is_known).map(seen::version)
            {
                seen::record(&self.context, &draft.target, version);
            }
            seen::record_change(&self.context, &draft.target);
            let place = if drafts.len() > 1 { format!(" That was in {path}.") } else { String::new() };
            notes.extend(draft.outcome.notes.iter().map(|note| format!("{note}{place}")));
            files.push(Changed { path, existed: draft.entry.kind().is_some(), exists });
        }
        Ok(with_notes(ToolOutput::text(report(&files)), notes).with_details(details))
    }
}

/// Serialises the changes to these files across sessions. The locks are never held while waiting for approval.
fn lock(targets: &[PathBuf]) -> Vec<MutexGuard<'static, ()>> {
    static LOCKS: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];
    let index = |target| BuildHasherDefault::<DefaultHasher>::new().hash_one(target) as usize % LOCKS.len();
    // All calls take them in one order, so that no two wait for each other.
    targets.iter().map(index).collect::<BTreeSet<_>>().into_iter().map(|index| LOCKS[index].lock()).collect()
}
