//! `request_user_input`: puts the model's questions to the user, and waits for the answers.

use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::json;

use super::{Arguments, Changes, CheckedTool, Effects, Plan, Tool, ToolContext};
use crate::{
    error::{Error, Result},
    event::ToolOutput,
    json,
    message::ToolSpec,
    question::{Question, UserInputOutcome, UserInputResult},
};

pub static REQUEST_USER_INPUT: LazyLock<Arc<CheckedTool>> = LazyLock::new(|| CheckedTool::new(Arc::new(Ask)));

struct Ask;

#[derive(Deserialize)]
struct Input {
    questions: Vec<Asked>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    title: String,
    options: Option<Vec<String>>,
}

impl Tool for Ask {
    fn spec(&self) -> ToolSpec {
        let description = "Ask the user about a choice that matters, or a missing requirement, and wait for the \
                           answers. Look facts up, and settle reversible details yourself. Put the option that you \
                           recommend first; the user may write another, or skip. Never ask for secrets or permissions.";
        let options = json!({ "type": "array", "minItems": 1, "items": { "type": "string", "maxLength": 300 } });
        let fields = json!({ "title": { "type": "string", "maxLength": 2000 }, "options": options });
        let question = json!({ "type": "object", "properties": fields, "required": ["title"] });
        let questions = json!({ "questions": { "type": "array", "minItems": 1, "items": question } });
        super::spec("request_user_input", description, questions, &["questions"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::Nothing)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { questions } = super::typed(arguments)?;
        let has_blank =
            |asked: &Asked| asked.options.iter().flatten().chain([&asked.title]).any(|it| it.trim().is_empty());
        if questions.iter().any(has_blank) {
            return Err(Error::tool("Invalid arguments: a title or an option is blank."));
        }
        let question = |(at, asked): (usize, Asked)| Question::new(at, asked.title, asked.options.unwrap_or_default());
        let questions = questions.into_iter().enumerate().map(question).collect();
        Ok(Plan::new([], async move {
            let UserInputResult { request, outcome, answers, resolved_at } = context.ask_user(questions, None).await?;
            let mut result = json!({ "outcome": outcome, "questions": request.questions, "resolvedAt": resolved_at });
            match outcome {
                UserInputOutcome::Deferred => return Err(Error::approval_pending()),
                UserInputOutcome::Answered => result["answers"] = json!(answers),
                UserInputOutcome::Cancelled => {}
                UserInputOutcome::Unavailable => result["note"] = "No one is here to answer. Say what you need.".into(),
            }
            Ok(ToolOutput { is_error: answers.is_none(), ..ToolOutput::text(json::to_string(&result)) })
        }))
    }
}
