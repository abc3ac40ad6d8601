//! `todo`: the model's own list of the steps of its task, which the host can show.

use serde::Deserialize;
use serde_json::json;

use super::{Arguments, Changes, Effects, Plan, Tool, ToolContext, spec, typed};
use crate::{
    error::Result,
    event::{RunEvent, ToolOutput},
    message::ToolSpec,
    planning::{Todo, TodoStatus},
    store::Record,
};

pub struct TodoList;

#[derive(Deserialize)]
struct Input {
    items: Vec<Todo>,
}

impl Tool for TodoList {
    fn spec(&self) -> ToolSpec {
        let description = "Replace your to-do list, which the user sees. Use it for a task of three or more steps, \
                           and send it again, beside your other calls, as you finish each.";
        let status = json!({ "type": "string", "enum": ["pending", "in_progress", "completed"] });
        let text = json!({ "type": "string", "minLength": 1, "maxLength": 1000 });
        let item = json!({ "type": "object", "properties": { "text": text, "status": status }, "required": ["text", "status"] });
        spec("todo", description, json!({ "items": { "type": "array", "items": item, "maxItems": 100 } }), &["items"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::Nothing)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { items } = typed(arguments)?;
        Ok(Plan::new([], async move {
            if let Some(journal) = &context.journal {
                journal.stage(Record::Todos { items: items.clone() });
                journal.save().await?;
            }
            context.events.emit(RunEvent::TodosChanged { todos: &items }.into());
            let done = items.iter().filter(|item| item.status == TodoStatus::Completed).count();
            Ok(ToolOutput::text(format!("Saved: {done} of {} done.", items.len())))
        }))
    }
}
