//! The host's tools and hooks, as the engine's traits.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use ts_rs::TS;

use super::{
    call::HostCall,
    port::{JsHandle, Part},
};
use crate::{
    error::{Error, Result},
    event::{Operation, ToolOutput},
    executor::{Hook, HookRunner, ToolCallInfo},
    json,
    message::ToolSpec,
    store::History,
    task::cancellable,
    tool::{Arguments, Effects, Plan, ScopedTool, Tool, ToolContext, ToolScope},
};

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(optional_fields)]
pub struct ToolDeclaration {
    name: String,
    description: String,
    #[ts(type = "unknown")]
    parameters: Value,
    read_only: Option<bool>,
    needs_approval: Option<bool>,
    /// Whether `needsApproval` is a function, which is asked about each call.
    decides_approval: Option<bool>,
    /// Whether the schema library, such as Zod, would drop an argument that the schema doesn't name.
    drops_unknown: Option<bool>,
}

impl ToolDeclaration {
    /// The built-in tool that `scope` names, under this name and description.
    pub fn scoped(self, scope: ToolScope, is_capped: bool) -> Result<Arc<dyn Tool>> {
        let Self { name, description, parameters, needs_approval, decides_approval, .. } = self;
        if needs_approval == Some(true) || decides_approval == Some(true) {
            let advice = "a built-in tool asks as its preset says. Lower its permissionPreset instead of needsApproval";
            return Err(Error::invalid(format!("Invalid tool {name:?}: {advice}.")));
        }
        Ok(Arc::new(ScopedTool::new(scope, Some(ToolSpec { name, description, parameters }), is_capped)?))
    }
}

pub struct HostTool(pub JsHandle, pub ToolDeclaration);

impl Tool for HostTool {
    fn spec(&self) -> ToolSpec {
        let ToolDeclaration { name, description, parameters, .. } = &self.1;
        ToolSpec { name: name.clone(), description: description.clone(), parameters: parameters.clone() }
    }

    fn effects(&self) -> Effects {
        Effects::declared(self.1.read_only == Some(true))
    }

    fn builtin_name<'a>(&'a self, _: &'a str) -> Option<&'a str> {
        None
    }

    fn gets_unknown_arguments(&self) -> bool {
        self.1.drops_unknown != Some(true)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let needs_approval = match self.1.decides_approval {
            Some(true) => {
                let call = HostCall::NeedsApproval { call: ToolCallInfo::new(context, &arguments) };
                cancellable(&context.cancel, self.0.call(call)).await?
            }
            _ => self.1.needs_approval == Some(true),
        };
        let operation = || Operation::HostTool { tool: context.tool_name.clone(), arguments: arguments.clone() };
        // The wait ends at an abort even if the host ignores its signal.
        Ok(Plan::new(needs_approval.then(operation), cancellable(&context.cancel, self.run(arguments, context))))
    }
}

impl HostTool {
    async fn run(&self, arguments: Arguments, context: &ToolContext) -> Result<ToolOutput> {
        let names = |history: &History| (history.header().id.clone(), history.header().session_key.clone());
        let (session_id, session_key) = &context.session.as_ref().map(|it| it.read(names)).unwrap_or_default();
        let call = ToolCallInfo::new(context, &arguments);
        let mut answers = self.0.open(&HostCall::Tool { call, session_id, session_key: session_key.as_deref() });
        loop {
            let mut value: Value = match answers.next().await? {
                Part::More(update) => json::parse("update", &update)?,
                Part::Last(result) => return json::parse::<ToolOutput>("tool result", &result)?.checked(),
            };
            context.secrets.masker().mask_json(&mut value);
            context.report(value.as_str().unwrap_or_default(), Some(&value));
            context.events.flush().await;
        }
    }
}

#[async_trait]
impl HookRunner for JsHandle {
    async fn run(&self, hook: Hook<'_>) -> Result<String> {
        self.open(&HostCall::Hook { hook }).last().await
    }
}
