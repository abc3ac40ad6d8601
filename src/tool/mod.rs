//! What the model can do. A tool gets arguments that already fit its schema, and makes a [`Plan`] of them: the
//! operations that need permission, and the work to do once they are allowed. The executor does the rest.

mod ask;
pub mod bash;
mod context;
mod delete;
pub mod edit;
pub mod file;
pub mod limit;
pub mod output;
pub mod patch;
pub mod process;
pub mod read;
mod remember;
pub mod repair;
mod schema;
mod scoped;
mod search;
mod set;
mod todo;
mod tool_search;
pub mod web;
mod write;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::{
    ask::REQUEST_USER_INPUT,
    context::{Approver, Asker, DENIED, Denial, Plan, Preview, ToolContext},
    read::image,
    remember::MEMORY_FILE,
    schema::Schema,
    scoped::{ScopedTool, ToolScope},
    set::{CheckedTool, MAX_NAME_LENGTH, Toolset},
};
use crate::{
    error::{Error, Result},
    message::ToolSpec,
};

pub type Arguments = Map<String, Value>;

/// What the calls of a tool can do, whatever their arguments.
#[derive(Clone, Copy, PartialEq)]
pub struct Effects {
    /// Whether a call may run beside other such calls.
    pub is_parallel: bool,
    pub changes: Changes,
    /// Whether the sub-agents of `delegate`, which only read, get the tool.
    pub is_delegable: bool,
}

/// What a tool may change in the workspace.
#[derive(Clone, Copy, PartialEq)]
pub enum Changes {
    Nothing,
    /// The targets of its `FileWrite` operations.
    DeclaredFiles,
    /// What the sandbox lets a command write.
    WhatPresetAllows,
    Anything,
}

impl Effects {
    pub const READ_ONLY: Self = Self { is_parallel: true, changes: Changes::Nothing, is_delegable: true };

    /// The effects of a tool whose calls run one at a time.
    pub const fn changing(changes: Changes) -> Self {
        Self { is_parallel: false, changes, is_delegable: false }
    }

    /// The effects of a host or MCP tool, which declares only whether it is read-only.
    pub fn declared(is_read_only: bool) -> Self {
        if is_read_only { Self::READ_ONLY } else { Self::changing(Changes::Anything) }
    }
}

pub trait Tool: BoxedPlan + Send + Sync {
    fn spec(&self) -> ToolSpec;

    fn effects(&self) -> Effects;

    /// Whether this call must not run beside others, although the tool's calls may as a rule.
    fn runs_alone(&self, _arguments: &Arguments) -> bool {
        false
    }

    /// Whether its effects are only what another program says that they are.
    fn is_remote(&self) -> bool {
        false
    }

    /// Whether it passes on the arguments that its schema doesn't name. If it would ignore them, they are refused.
    fn gets_unknown_arguments(&self) -> bool {
        false
    }

    /// Which of Loop's own tools it is, if it is `offered` under that name. `None` for a host's or a server's tool.
    fn builtin_name<'a>(&'a self, offered: &'a str) -> Option<&'a str> {
        (!self.gets_unknown_arguments()).then_some(offered)
    }

    /// The context that its calls run in. A tool with a workspace of its own changes the permissions.
    fn scope(&self, context: ToolContext) -> ToolContext {
        context
    }

    /// Works out what a call would do. This must have no effect: if an approval is deferred, it is done again later.
    fn plan<'a>(
        &'a self,
        arguments: Arguments,
        context: &'a ToolContext,
    ) -> impl Future<Output = Result<Plan<'a>>> + Send
    where
        Self: Sized;
}

/// [`Tool::plan`] for a `dyn Tool`. `#[async_trait]` would serve too, but its bounds make the compiler prove `Send` anew
/// for each tool, which takes a third of the time to check the crate.
pub trait BoxedPlan {
    fn boxed_plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> BoxFuture<'a, Result<Plan<'a>>>;
}

impl<T: Tool> BoxedPlan for T {
    fn boxed_plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> BoxFuture<'a, Result<Plan<'a>>> {
        Box::pin(self.plan(arguments, context))
    }
}

/// The built-in tool called `name`.
pub fn builtin(name: &str) -> Option<Arc<dyn Tool>> {
    match name {
        "bash" => Some(Arc::new(bash::Bash::default())),
        process::NAME => Some(Arc::new(process::ProcessTool)),
        "read" => Some(Arc::new(read::Read)),
        "write" => Some(Arc::new(write::Write)),
        "edit" => Some(Arc::new(edit::Edit)),
        "apply_patch" => Some(Arc::new(patch::ApplyPatch)),
        "grep" => Some(Arc::new(search::Grep)),
        "glob" => Some(Arc::new(search::Glob)),
        "ls" => Some(Arc::new(search::Ls)),
        "remember" => Some(Arc::new(remember::Remember)),
        "todo" => Some(Arc::new(todo::TodoList)),
        "delete" => Some(Arc::new(delete::Delete)),
        _ => None,
    }
}

/// The spec of a tool whose arguments are the object that `properties` describes.
pub fn spec(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    let parameters = serde_json::json!({ "type": "object", "properties": properties, "required": required });
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

/// A tool's arguments as its own type.
pub fn typed<T: DeserializeOwned>(arguments: Arguments) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(arguments))
        .map_err(|error| Error::tool(format!("Invalid arguments: {error}")))
}
