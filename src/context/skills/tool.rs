//! `read_skill`: gives the model the text of a skill.

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::{Skill, find};
use crate::{
    error::{Error, Result},
    event::ToolOutput,
    message::ToolSpec,
    task::cancellable,
    tool::{self, Arguments, Effects, Plan, Tool, ToolContext, limit},
};

/// Holds the skills that the model may choose.
pub struct ReadSkill(pub Mutex<Vec<Skill>>);

#[derive(Deserialize)]
struct Input {
    name: String,
}

impl Tool for ReadSkill {
    fn spec(&self) -> ToolSpec {
        tool::spec("read_skill", "Load a skill's instructions.", json!({ "name": { "type": "string" } }), &["name"])
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { name } = tool::typed(arguments)?;
        let skill = find(self.0.lock().iter(), &name).cloned().map_err(Error::tool)?;
        Ok(Plan::new([], async move {
            let text = cancellable(&context.cancel, skill.load(&context.permissions)).await?;
            let text = context.secrets.masker().mask(&text);
            if limit::fits(&text) {
                return Ok(ToolOutput::text(text));
            }
            let kept = limit::head(&text, limit::BODY_LINES, limit::BODY_BYTES);
            // This offset never skips text: the file has at least these lines, apart from the one that names the skill.
            let offset = limit::count_lines(kept).saturating_sub(1).max(1);
            Ok(ToolOutput::text(format!(
                "{kept}\n[Truncated. For the rest, read the skill's file from offset {offset}.]"
            )))
        }))
    }
}
