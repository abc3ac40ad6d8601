//! `apply_patch`: adds, updates, moves and deletes files from one patch, all of them or none.

pub mod parse;

use serde::Deserialize;
use serde_json::json;

use self::parse::Section;
use super::{
    Arguments, Changes, Effects, Plan, Tool, ToolContext,
    edit::hunks,
    file::{self, Change, Changed, Step},
    spec, typed,
};
use crate::{
    error::{Error, Result},
    message::ToolSpec,
    task::blocking,
};

/// The number of files is limited because all of them are open at once.
const MAX_FILES: usize = 200;

pub struct ApplyPatch;

#[derive(Deserialize)]
struct Input {
    input: String,
}

impl Tool for ApplyPatch {
    fn spec(&self) -> ToolSpec {
        let description = "Change files with a patch. All of it applies or none. Give 3 lines of context.\n\
            *** Begin Patch\n*** Add File: path\n+line\n*** Update File: path\n*** Move to: path (optional)\n\
            @@ enclosing line (optional)\n context\n-old\n+new\n*** Delete File: path\n*** End Patch";
        spec("apply_patch", description, json!({ "input": { "type": "string" } }), &["input"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::DeclaredFiles)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { input } = typed(arguments)?;
        let invalid = |why: String| Error::tool(format!("The patch is not valid, so no file was changed. {why}"));
        let sections = blocking(move || parse::parse(&input).map_err(invalid)).await?;
        if sections.len() > MAX_FILES {
            return Err(invalid(format!("It names {} files, and the limit is {MAX_FILES}.", sections.len())));
        }
        let steps = sections.into_iter().flat_map(|section| steps(section, context)).collect();
        file::change_all(context, steps, |files| files.iter().filter_map(report).collect::<Vec<_>>().join(" ")).await
    }
}

fn steps(section: Section, context: &ToolContext) -> Vec<Step> {
    match section {
        Section::Add { path, content } => vec![Step { path, change: Change::Create(content) }],
        Section::Delete { path } => vec![Step { path, change: Change::DeleteFile }],
        Section::Update { path, move_to, hunks } => {
            let (name, own, has_hunks) = (path.clone(), context.clone(), !hunks.is_empty());
            let rewrite = Change::Rewrite(Box::new(move |old| {
                hunks::apply(old, &hunks, &own.secrets.masker(), &own.cancel)
                    .map_err(|why| Error::tool(format!("No file was changed. In {name}: {why}")))
            }));
            let update = has_hunks.then(|| Step { path: path.clone(), change: rewrite });
            update.into_iter().chain(move_to.map(|to| Step { path, change: Change::MoveTo(to) })).collect()
        }
    }
}

fn report(file: &Changed) -> Option<String> {
    let Changed { path, existed, exists } = file;
    let verb = match (existed, exists) {
        (false, false) => return None,
        (false, true) => "Created",
        (true, true) => "Updated",
        (true, false) => "Deleted",
    };
    Some(format!("{verb} {path}."))
}
