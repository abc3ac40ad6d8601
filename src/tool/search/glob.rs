//! `glob`: the files whose paths match a pattern.

use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::{
    SearchArgs,
    listing::{Listing, one_line, unreadable_note},
    pattern,
};
use crate::{
    error::Result,
    message::ToolSpec,
    sandbox::os,
    tool::{Arguments, Effects, Plan, Tool, ToolContext, file, typed},
    workspace::Folder,
};

const DEFAULT_LIMIT: usize = 500;

pub struct Glob;

#[derive(Deserialize)]
struct Input {
    pattern: String,
    #[serde(flatten)]
    args: SearchArgs,
}

impl Tool for Glob {
    fn spec(&self) -> ToolSpec {
        let description = "Find files by glob, like src/**/*.{ts,tsx}. One without a slash matches names at any \
            depth. Minds .gitignore.";
        SearchArgs::spec("glob", description, json!({ "pattern": { "type": "string" } }), &["pattern"])
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { pattern, args } = typed(arguments)?;
        let pattern = os::slashed(&pattern);
        // The folders that the pattern spells out, `..` among them, are judged like any other path.
        let (start, rest) = pattern::split(&pattern);
        let start = Path::new(args.path()).join(start);
        super::plan(context, &start.to_string_lossy(), move |root, context| {
            pattern::search_with(&rest, |pattern| {
                let listing = Listing::new(&args, DEFAULT_LIMIT)?;
                let enters = |path: &Path, depth| pattern.reaches(depth) && listing.wants(path);
                let visit = |_: &Folder, path: &Path| {
                    if pattern.selects(&[&root.path], path) && listing.wants(path) {
                        listing.add(path, vec![one_line(context.permissions.policy.shown(path))]);
                    }
                    Ok(())
                };
                let unreadable = file::walk(&root, context, args.include_ignored()).files(enters, || visit)?;
                Ok(listing.finish("No files match.", unreadable_note(unreadable)))
            })
        })
        .await
    }
}
