//! How the file tools reach the disk. A path is resolved to its real form, that form is judged, and then that very
//! form is opened with no link followed. So a link swapped in after the check makes the call fail, and can't lead it
//! elsewhere. All reads go through [`inspect`], and all writes through [`change_all`].

mod change;
mod commit;
mod diff;
mod draft;
mod intent;
mod locate;
pub mod lookalike;
pub mod seen;
pub mod style;
mod suggest;

use std::{
    io::{self, Read, Seek},
    path::Path,
    sync::{Arc, OnceLock},
};

use tokio_util::sync::CancellationToken;

use self::locate::{Located, locate};
pub use self::{
    change::{Changed, Step, change, change_all},
    draft::{Change, MAX_EDIT_BYTES, Rewritten},
    intent::Intent,
    locate::absolute,
};
use super::{Plan, ToolContext};
use crate::{
    error::{Error, Result},
    event::{Operation, ToolOutput},
    message::Block,
    sandbox::os::Stat,
    secret::is_dotenv,
    task::{blocking, cancellable},
    workspace::{Opened, Walk, real_path},
};

/// The plan to open `path` for reading, and to run `work` on it off the async threads.
pub async fn inspect<'a>(
    context: &'a ToolContext,
    path: &str,
    work: impl FnOnce(Opened, &ToolContext) -> Result<ToolOutput> + Send + 'static,
) -> Result<Plan<'a>> {
    let (own, path) = (context.clone(), path.to_owned());
    let find = move || locate(&own, &path).map(|located| (real_path(&located.named), located));
    let (target, Located { named, note, first_request, advice }) = cancellable(&context.cancel, blocking(find)).await?;
    // Which file an approval was asked for, if one was.
    let asked = Arc::new(OnceLock::new());
    let (operation, pinned, own) = (Operation::FileRead { target: target.clone() }, asked.clone(), context.clone());
    let previewed = target.clone();
    let preview = move |operation| {
        pinned.get_or_init(|| identity(Stat::at(&previewed)));
        Ok(operation)
    };
    let open = move || match (Opened::at(&target), asked.get()) {
        (Ok(opened), Some(asked)) if asked.is_none() || identity(Stat::of(&opened.file)) != *asked => {
            Err(stale_approval(&own, &target))
        }
        (Err(_), Some(_)) if real_path(&target) != target => Err(stale_approval(&own, &target)),
        (opened, _) => {
            let opened = opened.map_err(|error| suggest::if_missing(error, &own, &target))?;
            if is_dotenv(&named) || is_dotenv(&target) {
                own.secrets.add_file(&target);
            }
            Ok(with_notes(work(opened, &own)?, note))
        }
    };
    Ok(Plan {
        preview: Some(Arc::new(preview)),
        advice,
        ..Plan::new(first_request.into_iter().chain([operation]), cancellable(&context.cancel, blocking(open)))
    })
}

/// A reader that fails once the call is cancelled, so that work on a huge file ends with it.
pub struct Interruptible<'a, R>(pub R, pub &'a CancellationToken);

impl<R: Read> Read for Interruptible<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other("the call was cancelled")) } else { self.0.read(buffer) }
    }
}

/// A walk of `root` that leaves out what the policy hides.
pub fn walk<'a>(root: &'a Opened, context: &'a ToolContext, include_ignored: bool) -> Walk<'a> {
    // An earlier walk leaves the folder's position at its end.
    _ = (&root.file).rewind();
    let policy = &context.permissions.policy;
    let is_hidden = Box::new(policy.hidden_under(context.permissions.preset(), &root.path));
    Walk::new(root, &policy.cwd, &policy.env, &context.cancel, include_ignored, is_hidden)
}

/// `output` with each of `notes` in brackets, on a line of its own.
pub fn with_notes(mut output: ToolOutput, notes: impl IntoIterator<Item = String>) -> ToolOutput {
    for note in notes {
        match output.content.iter_mut().rfind(|block| block.as_text().is_some()) {
            Some(Block::Text { text, .. }) => *text += &format!("\n[{note}]"),
            _ => output.content.push(Block::text(format!("[{note}]"))),
        }
    }
    output
}

fn identity(stat: io::Result<Stat>) -> Option<(u64, u64)> {
    stat.ok().map(|stat| stat.identity())
}

fn stale_approval(context: &ToolContext, target: &Path) -> Error {
    let target = context.permissions.policy.shown(target).display();
    context.deny(
        format!("{target} changed while the request was open, so the approval is void."),
        "Read it and try again.",
    )
}
