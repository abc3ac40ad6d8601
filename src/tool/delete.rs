//! `delete`: removes one name. It never recurses, so one approval never covers more than it shows.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::{
    Arguments, Tool,
    file::{self, Change},
    spec, typed,
};
use crate::{error::Result, event::ToolOutput, message::ToolSpec, permission::Call};

pub struct Delete;

#[derive(Deserialize)]
struct Input {
    path: String,
}

#[async_trait]
impl Tool for Delete {
    fn spec(&self) -> ToolSpec {
        let description = "Delete a file, an empty folder, or a link (not its target).";
        spec("delete", description, json!({ "path": { "type": "string" } }), &["path"])
    }

    fn read_only(&self) -> bool {
        false
    }

    async fn execute(&self, arguments: Arguments, call: &Call) -> Result<ToolOutput> {
        let Input { path } = typed(arguments)?;
        let changed = file::change(call, &path, None, Change::Delete).await?;
        Ok(ToolOutput::text(format!("Deleted {}.", changed.path)))
    }
}
