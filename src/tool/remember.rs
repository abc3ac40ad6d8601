//! `remember`: adds a line to the project's memory, which later sessions have in their system prompt.

use serde::Deserialize;
use serde_json::json;

use super::{
    Arguments, Changes, Effects, Plan, Tool, ToolContext,
    file::{self, Change},
    spec, typed,
};
use crate::{
    error::{Error, Result},
    message::ToolSpec,
};

/// The memory file's path, relative to the workspace.
pub const MEMORY_FILE: &str = ".loop/memory.md";
const MAX_NOTE_BYTES: usize = 4 << 10;
/// The memory is kept small because every request of every later session includes all of it.
const MAX_MEMORY_BYTES: usize = 64 << 10;

pub struct Remember;

#[derive(Deserialize)]
struct Input {
    note: String,
}

impl Tool for Remember {
    fn spec(&self) -> ToolSpec {
        let description = "Save a lasting preference or correction from the user, for later sessions in this project.";
        spec("remember", description, json!({ "note": { "type": "string" } }), &["note"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::DeclaredFiles)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { note } = typed(arguments)?;
        if !(1..=MAX_NOTE_BYTES).contains(&note.trim().len()) {
            return Err(Error::tool(format!("A note must have 1 to {MAX_NOTE_BYTES} bytes.")));
        }
        let append = Change::Append(Box::new(move |old| addition(old.unwrap_or_default(), note.trim())));
        file::change(context, MEMORY_FILE, append, |_| format!("Saved in {MEMORY_FILE}.")).await
    }
}

/// `note` as one more item of the list in `old`, with its line ends. Empty if the list has it.
fn addition(old: &[u8], note: &str) -> Result<Vec<u8>> {
    if encoding_rs::Encoding::for_bom(old).is_some_and(|(encoding, _)| encoding != encoding_rs::UTF_8) {
        return Err(Error::tool(format!("{MEMORY_FILE} is in UTF-16. Ask the user to save it as UTF-8.")));
    }
    let text = crate::text::decode(old);
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let item = format!("- {}{end}", note.lines().collect::<Vec<_>>().join(&format!("{end}  ")));
    // An indented line after it would make it the start of a longer note.
    if format!("\n{text}{end}").split(&format!("\n{item}")).skip(1).any(|after| !after.starts_with("  ")) {
        return Ok(Vec::new());
    }
    if old.len() + item.len() > MAX_MEMORY_BYTES {
        return Err(Error::tool(format!("{MEMORY_FILE} is full, at 64 KiB. Remove the notes that no longer matter.")));
    }
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { end };
    Ok(format!("{gap}{item}").into_bytes())
}
