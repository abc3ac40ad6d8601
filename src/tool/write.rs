//! `write`: makes a file or replaces it whole.

use serde::Deserialize;
use serde_json::json;

use super::{
    Arguments, Changes, Effects, Plan, Tool, ToolContext,
    file::{self, Change, Changed},
    spec, typed,
};
use crate::{error::Result, message::ToolSpec};

pub struct Write;

#[derive(Deserialize)]
struct Input {
    path: String,
    content: String,
    justification: Option<String>,
}

impl Tool for Write {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "path": { "type": "string" },
            "content": { "type": "string" },
            "justification": { "type": "string", "description": "Shown if approval is needed" },
        });
        spec("write", "Create a file and its folders, or replace it whole.", properties, &["path", "content"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::DeclaredFiles)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { path, content, justification } = typed(arguments)?;
        let bytes = content.len();
        let report = move |Changed { path, existed, .. }: &Changed| {
            format!("{} {path} ({bytes} bytes).", if *existed { "Replaced" } else { "Created" })
        };
        Ok(Plan { justification, ..file::change(context, &path, Change::Write(content), report).await? })
    }
}
