//! `delete`: removes one name. It never recurses, so one approval never covers more than it shows.

use serde::Deserialize;
use serde_json::json;

use super::{
    Arguments, Changes, Effects, Plan, Tool, ToolContext,
    file::{self, Change},
    spec, typed,
};
use crate::{error::Result, message::ToolSpec};

pub struct Delete;

#[derive(Deserialize)]
struct Input {
    path: String,
}

impl Tool for Delete {
    fn spec(&self) -> ToolSpec {
        let description = "Delete a file, an empty folder, or a link (not its target).";
        spec("delete", description, json!({ "path": { "type": "string" } }), &["path"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::DeclaredFiles)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { path } = typed(arguments)?;
        file::change(context, &path, Change::Delete, |changed| format!("Deleted {}.", changed.path)).await
    }
}
