//! `ls`: what is in one folder.

use std::path::Path;

use serde_json::json;

use super::{
    SearchArgs,
    listing::{Listing, one_line},
};
use crate::{
    error::Result,
    message::ToolSpec,
    sandbox::os::FileType,
    tool::{Arguments, Effects, Plan, Tool, ToolContext, file, typed},
};

const DEFAULT_LIMIT: usize = 500;

pub struct Ls;

impl Tool for Ls {
    fn spec(&self) -> ToolSpec {
        SearchArgs::spec("ls", "List a folder. Folders end in /, links in @. Minds .gitignore.", json!({}), &[])
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let args: SearchArgs = typed(arguments)?;
        let (path, include_ignored) = (args.path(), args.include_ignored());
        let listing = Listing::new(&args, DEFAULT_LIMIT)?;
        file::inspect(context, path, move |root, context| {
            let (_, mut items) = file::walk(&root, context, include_ignored).top()?;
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
