//! Long tool results, which are most of a history. While a journal writes to a file, they stay there and not in memory.

use std::sync::Arc;

use super::Entry;
use crate::{
    found_tools::{TOOL_SEARCH, as_result},
    message::{Block, Message, ToolResultMessage},
    saved_text::{SavedText, TextSource},
};

/// Shorter text is not worth a read of the file.
const LEAST_BYTES: usize = 4096;

#[derive(Default)]
pub struct LongResults {
    unwritten: Vec<SavedText>,
    in_file: Vec<SavedText>,
}

impl LongResults {
    /// Puts the long texts of `entry`, if it is a result, in the form that can be left in the file.
    pub fn take_from(&mut self, entry: &mut Entry) {
        if let Entry::Message(message) = entry
            && as_result(message).is_some_and(|result| !is_read_again(result) && result.content.iter().any(is_long))
            && let Message::ToolResult(result) = Arc::make_mut(message)
        {
            for block in result.content.iter_mut().filter(|block| is_long(block)) {
                let text = SavedText::new(block.as_text().unwrap_or_default());
                self.unwritten.push(text.clone());
                *block = Block::SavedText { text };
            }
        }
    }

    /// Frees the texts among `lines`, which `source` now has at `start`.
    pub fn leave_in(&mut self, source: &Arc<TextSource>, start: u64, lines: &[u8]) {
        self.in_file.extend(self.unwritten.extract_if(.., |text| text.leave_in(source, start, lines)));
    }

    pub fn is_any_in_file(&self) -> bool {
        !self.in_file.is_empty()
    }

    /// Brings all texts back into memory.
    pub fn load(self) {
        self.in_file.into_iter().for_each(SavedText::load);
    }
}

/// Whether Loop itself looks at `result` in later turns, as it does at refusals and at the tools that a search loaded.
fn is_read_again(result: &ToolResultMessage) -> bool {
    result.is_error || result.tool_name == TOOL_SEARCH
}

/// Blank text doesn't count, because a request leaves that out.
fn is_long(block: &Block) -> bool {
    let Block::Text { text, text_signature: None } = block else { return false };
    text.len() >= LEAST_BYTES && !text.trim_start().is_empty()
}
