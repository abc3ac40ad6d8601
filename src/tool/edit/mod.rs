//! `edit`: replaces pieces of a file. Matching is done on the text as `read` shows it, and the result is spliced
//! into the original bytes, so nothing outside a match is ever decoded and encoded again.

mod document;
pub mod hunks;
mod indent;
mod loose;
mod miss;
mod nearest;
mod restyle;
pub mod splice;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::json;

use self::splice::Replacement;
use super::{
    Arguments, Changes, Effects, Plan, Tool, ToolContext,
    file::{self, Change, Changed},
    spec, typed,
};
use crate::{
    error::{Error, Result},
    message::ToolSpec,
};

/// The number of edits is limited because each one searches the whole file.
const MAX_EDITS: usize = 1000;

pub struct Edit;

#[derive(Deserialize)]
struct Input {
    path: String,
    edits: Vec<Replacement>,
    justification: Option<String>,
}

impl Tool for Edit {
    fn spec(&self) -> ToolSpec {
        let description = "Replace text in a file. Each oldText must match the original once, without overlaps. \
            All edits apply or none.";
        let properties = json!({
            "path": { "type": "string" },
            "edits": {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {
                        "oldText": { "type": "string" },
                        "newText": { "type": "string" },
                        "replaceAll": { "type": "boolean" },
                    },
                    "required": ["oldText", "newText"],
                },
            },
            "justification": { "type": "string", "description": "Shown if approval is needed" },
        });
        spec("edit", description, properties, &["path", "edits"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::DeclaredFiles)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { path, edits, justification } = typed(arguments)?;
        let count = edits.len();
        if !(1..=MAX_EDITS).contains(&count) {
            return Err(Error::tool(format!("edits must have 1 to {MAX_EDITS} entries, and has {count}.")));
        }
        let (name, own) = (path.clone(), context.clone());
        let is_whole_file = matches!(&edits[..], [only] if only.old_text.is_empty());
        let change = if is_whole_file { Change::Fill } else { Change::Rewrite };
        let rewrite = change(Box::new(move |old| {
            splice::apply(old, &edits, &own.secrets.masker(), &own.cancel)
                .map_err(|why| Error::tool(format!("{name} was not changed. {why}")))
        }));
        let report = move |Changed { path, existed, .. }: &Changed| match existed {
            true => format!("Made {count} edit{} in {path}.", if count == 1 { "" } else { "s" }),
            false => format!("Created {path}."),
        };
        Ok(Plan { justification, ..file::change(context, &path, rewrite, report).await? })
    }
}
