//! `ls`: what is in one folder.

use std::path::Path;

use async_trait::async_trait;
use rustix::fs::FileType;
use serde_json::json;

use super::{
    Scope,
    listing::{Listing, one_line},
};
use crate::{
    error::Result,
    event::ToolOutput,
    message::ToolSpec,
    permission::Call,
    tool::{
        Arguments, Tool,
        file::{self, Walk},
        typed,
    },
};

const DEFAULT_LIMIT: usize = 500;

pub struct Ls;

#[async_trait]
impl Tool for Ls {
    fn spec(&self) -> ToolSpec {
        Scope::spec("ls", "List a folder. Folders end in /, links in @. Minds .gitignore.", json!({}), &[])
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn execute(&self, arguments: Arguments, call: &Call) -> Result<ToolOutput> {
        let scope: Scope = typed(arguments)?;
        let (path, include_ignored) = (scope.path(), scope.include_ignored());
        let listing = Listing::new(&scope, DEFAULT_LIMIT)?;
        file::inspect(call, path, move |root, call| {
            let (_, mut items) = Walk::new(&root, call, include_ignored).top()?;
            let ignored = items.extract_if(.., |item| item.ignored && !include_ignored).count();
            let lines = items.iter().take(listing.capacity()).map(|item| {
                let mark = match item.kind {
                    FileType::Directory => "/",
                    FileType::Symlink => "@",
                    _ => "",
                };
                one_line(Path::new(item.path.file_name().unwrap_or_default())) + mark
            });
            listing.add(&root.path, lines.collect());
            let note = (ignored > 0).then(|| format!("{ignored} ignored. Use includeIgnored to see all."));
            Ok(listing.finish("Nothing to list.", note))
        })
        .await
    }
}
