//! Puts drafts on the disk, all of them or none. Every change that a file tool makes happens here.
//!
//! Of several files, all new content is first written beside its place, so a full disk or a missing right shows before
//! anything has changed. What is left is to rename, and a failure of that is undone. `intent` covers a kill.

use std::{fs, io, path::PathBuf};

use super::draft::{Content, Draft, load};
use crate::{
    error::{Error, Result},
    workspace::{Entry, Spare},
};

pub fn commit(drafts: &mut [Draft]) -> Result<()> {
    if let [Draft { entry, outcome, .. }] = drafts {
        let done = match &outcome.content {
            Content::Bytes(bytes) if outcome.is_appended => entry.extend(bytes),
            Content::Bytes(bytes) => entry.replace(bytes),
            Content::Removed if entry.kind().is_some() => entry.remove(),
            Content::Removed | Content::Unchanged => Ok(()),
        };
        return done.map_err(drafts[0].failed());
    }
    let missing = drafts.iter().flat_map(|draft| draft.target.ancestors().skip(1).take_while(|it| !it.exists()));
    let mut new_folders: Vec<_> = missing.map(PathBuf::from).collect();
    let mut done = Vec::new();
    let Err(error) = commit_several(drafts, &mut done) else { return Ok(()) };
    let undone = done.into_iter().rev().map(|(at, old)| (at, undo(&drafts[at], old)));
    let stuck: Vec<_> =
        undone.filter(|(_, undone)| undone.is_err()).map(|(at, _)| drafts[at].name().to_string()).collect();
    drafts.iter_mut().for_each(|draft| draft.entry.close());
    new_folders.sort();
    new_folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
    let state = match stuck.is_empty() {
        true => "No file was changed".into(),
        false => format!("These were changed, and could not be put back: {}", stuck.join(", ")),
    };
    Err(Error { message: format!("{}. {state}.", error.message), ..error })
}

/// What was at a path before it was changed.
enum Old {
    Nothing,
    Bytes(Vec<u8>),
    /// The file itself, which is gone for good once this is dropped.
    SetAside(Spare),
}

/// Notes in `done` each draft that has been put in place, by its index.
fn commit_several(drafts: &mut [Draft], done: &mut Vec<(usize, Old)>) -> Result<()> {
    let mut staged = Vec::new();
    for at in 0..drafts.len() {
        if drafts[at].after().is_some() {
            drafts[at].entry.make_folder().map_err(drafts[at].failed())?;
        }
        let draft = &drafts[at];
        let Some(bytes) = draft.after() else { continue };
        let like = &drafts[draft.outcome.moved_from.unwrap_or(at)].entry;
        let old = draft.entry.file().map(|_| load(&draft.entry)).transpose().map_err(draft.failed())?;
        staged.push((
            at,
            draft.entry.stage(bytes, like).map_err(draft.failed())?,
            old.map_or(Old::Nothing, Old::Bytes),
        ));
    }
    for (at, new, old) in staged {
        drafts[at].entry.install(new).map_err(drafts[at].failed())?;
        done.push((at, old));
    }
    // Removals come last, so that a kill never leaves a moved file at neither of its places.
    for (at, draft) in drafts.iter().enumerate().filter(|(_, it)| it.after().is_none() && it.entry.kind().is_some()) {
        done.push((at, Old::SetAside(draft.entry.set_aside().map_err(draft.failed())?)));
    }
    Ok(())
}

fn undo(draft: &Draft, old: Old) -> io::Result<()> {
    match old {
        Old::Nothing => Entry::locked(&draft.target)?.remove(),
        Old::Bytes(bytes) => Entry::locked(&draft.target)?.replace(&bytes),
        Old::SetAside(spare) => draft.entry.put_back(spare),
    }
}
