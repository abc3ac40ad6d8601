//! Output that may be long, or made for a terminal. The model gets its start and its end, and a file with all of it.

mod excerpt;
pub mod terminal;
mod transcript;

use self::excerpt::{Excerpt, names_saved_file};
pub use self::{
    excerpt::{MAX_SAVED_BYTES, without_saved_files},
    transcript::{OutputPipe, Transcript},
};
use super::{ToolContext, limit};
use crate::{event::ToolOutput, message::Block, task::blocking};

/// What a command printed, and Loop's notes about it.
#[derive(Default)]
pub struct Report {
    pub output: String,
    /// Whole sentences. Each note goes on a line of its own, in brackets.
    pub notes: Vec<String>,
}

impl Report {
    pub fn into_text(self) -> String {
        self.notes.iter().fold(self.output, |text, note| {
            let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            format!("{text}{gap}[{note}]")
        })
    }
}

/// Masks again the saved file that `output` points to, because its call has brought new secrets.
pub async fn mask_saved(output: &ToolOutput, context: &ToolContext) {
    let texts = output.content.iter().filter_map(Block::as_text);
    let notes: String = texts.flat_map(str::lines).filter(|line| names_saved_file(line)).collect();
    if !notes.is_empty() {
        let (shell, masker) = (context.shell.clone(), context.secrets.masker());
        _ = blocking(move || excerpt::mask_saved(&notes, &shell, &masker)).await;
    }
}

/// `output`, which is masked already, with its text blocks together within the limits. Images stay.
pub async fn cut(mut output: ToolOutput, context: &ToolContext) -> ToolOutput {
    let texts = output.content.iter().filter_map(Block::as_text);
    let (lines, bytes) = texts.fold((0, 0), |sum, text| (sum.0 + limit::count_lines(text), sum.1 + text.len()));
    if lines <= limit::MAX_LINES && bytes <= limit::MAX_BYTES {
        return output;
    }
    let place = output.content.iter().position(|block| block.as_text().is_some()).unwrap_or_default();
    let texts: Vec<_> = output.content.extract_if(.., |block| block.as_text().is_some()).collect();
    let shell = ["read", "bash"].into_iter().any(|tool| context.offers(tool)).then(|| context.shell.clone());
    let text = blocking(move || {
        let (mut excerpt, mut gap) = (Excerpt::default(), "");
        for text in texts.iter().filter_map(Block::as_text) {
            [gap, text].into_iter().for_each(|piece| excerpt.push(piece, shell.as_deref()));
            gap = if text.ends_with('\n') { "" } else { "\n" };
        }
        let (output, note) = excerpt.finish();
        Ok(Report { output, notes: note.into_iter().collect() }.into_text())
    });
    output.content.insert(place, Block::text(text.await.unwrap_or_else(|error| error.message)));
    output
}
