//! `grep`, `glob` and `ls`. They run in process, see the same files, and page their results in the same way.

mod glob;
mod grep;
mod listing;
mod ls;
mod pattern;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::{glob::Glob, grep::Grep, ls::Ls};
use super::spec;
use crate::message::ToolSpec;

/// The arguments that all three take.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    path: Option<String>,
    include_ignored: Option<bool>,
    limit: Option<usize>,
    offset: Option<usize>,
}

impl Scope {
    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or_default()
    }

    fn include_ignored(&self) -> bool {
        self.include_ignored == Some(true)
    }

    /// The spec of a tool that takes these after its `own` arguments.
    fn spec(name: &str, description: &str, mut own: Value, required: &[&str]) -> ToolSpec {
        for (name, kind) in
            [("path", "string"), ("includeIgnored", "boolean"), ("limit", "integer"), ("offset", "integer")]
        {
            own[name] = json!({ "type": kind });
        }
        spec(name, description, own, required)
    }
}
