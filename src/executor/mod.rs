//! The one place where a tool call happens. `batch` repairs it. [`Executor::attempt`] has its steps: check the arguments, ask the
//! hook, decide and ask for approval, take a checkpoint, record the start, run, mask and cut. `batch` then records the
//! result.

mod approval;
mod batch;
mod deferred;
mod grants;
mod hooks;
mod leaks;
mod permit;
mod provenance;
mod questions;
mod repeats;
mod waiting;

use std::sync::Arc;

#[cfg(test)]
pub use self::hooks::ToolCallVerdict;
pub use self::{
    approval::Approvals,
    batch::Batch,
    deferred::DeferredApproval,
    grants::Grants,
    hooks::{Hook, HookRunner, Hooks, HooksPresent, RequestInfo, ToolCallInfo},
    provenance::RELAYED_NOTE,
    questions::Questions,
    repeats::Repeats,
};
use self::{permit::Permit, questions::CallAsker};
use crate::{
    checkpoint::Checkpoints,
    context::subfolders,
    error::{Code, Error, Result},
    event::{MessageEvent, Operation, RunEvent, Silent, ToolOutput},
    media,
    message::{Block, Message, ToolCall},
    preset::Preset,
    store::{Journal, Record},
    task::{blocking, guarded},
    tool::{Approver, Arguments, Changes, CheckedTool, ToolContext, output, repair::Assumed},
};

const NOT_RUN: &str = "This call did not run, because the run stopped first.";

/// Runs the tool calls of one conversation.
#[derive(Clone)]
pub struct Executor {
    /// What all calls share. Its `journal` is the one below.
    pub context: ToolContext,
    pub journal: Arc<Journal>,
    pub approvals: Arc<Approvals>,
    pub questions: Arc<Questions>,
    pub checkpoints: Checkpoints,
    pub hooks: Hooks,
    /// Whether a request for approval can wait in the journal.
    pub may_defer: bool,
    /// False for the loop alone, which has no workspace whose dotenv files it would look for.
    pub has_workspace: bool,
    /// Whether the model is given a subfolder's instruction file when a call touches that folder.
    pub loads_instructions: bool,
    pub max_history_turns: Option<usize>,
    /// The executor of the session that this conversation is a sub-agent of.
    pub parent: Option<Arc<Executor>>,
}

impl Executor {
    /// Runs one call and reports it. The result is `None` if the call waits for a deferred approval.
    async fn execute(&self, call: &ToolCall, assumed: &Assumed, batch: &Batch<'_>) -> Option<ToolOutput> {
        let (tool_call_id, tool_name) = (call.id.as_str(), call.name.as_str());
        let (call_id, cancel) = (call.id.clone(), batch.cancel.clone());
        let approver = Some(self.approvals.clone() as Arc<dyn Approver>);
        let tools = batch.tools.specs.clone();
        let context =
            ToolContext { call_id, tool_name: call.name.clone(), cancel, tools, approver, ..self.context.clone() };
        let deferred = DeferredApproval::new(Some(&self.journal).filter(|_| self.may_defer), tool_call_id);
        let asker = Arc::new(CallAsker(self.questions.clone(), deferred.clone()));
        let context = ToolContext { asker: Some(asker), ..context };
        context.events.emit(RunEvent::ToolExecutionStart { tool_call_id, tool_name, args: &call.arguments }.into());
        let outcome = guarded("a tool", self.attempt(call, context.clone(), &deferred, batch)).await;
        self.checkpoints.end_call(tool_call_id).await;
        let mut result = self.for_model(outcome, &context).await;
        let notes = assumed.note().into_iter().chain(batch.repeats.note(call, &result));
        result.content.extend(notes.map(|note| Block::text(format!("\n{note}"))));
        let end = RunEvent::ToolExecutionEnd { tool_call_id, tool_name, result: &result, is_error: result.is_error };
        context.events.emit(end.into());
        (!deferred.is_waiting()).then_some(result)
    }

    /// A hook that fails takes the call, or its result, with it: it may have been there to keep something out.
    async fn attempt(
        &self,
        call: &ToolCall,
        context: ToolContext,
        deferred: &DeferredApproval,
        batch: &Batch<'_>,
    ) -> Result<ToolOutput> {
        if self.journal.read(|history| history.planning.ready().is_some()) {
            return Err(Error::tool("This call did not run, because submitting the plan ended your turn."));
        }
        let tool = batch.tools.find(&call.name)?;
        if let Some(problem) = &call.arguments_error {
            return Err(Error::tool(problem));
        }
        self.check_no_mask(&call.arguments)?;
        let (context, arguments) = (&tool.scope(context), tool.check(call.arguments.clone())?);
        let verdict = self.hooks.before_tool_call(context, &arguments).await?;
        if verdict.block == Some(true) {
            let reason = verdict.reason.unwrap_or_default();
            return Err(Error::tool(format!("The host blocked this call. {reason}").trim_end()));
        }
        let changed = verdict.args.filter(|changed| *changed != arguments);
        let is_listed = &|operation: &Operation| self.is_given_url(operation, batch.system_prompt);
        let permit = Permit { approvals: &self.approvals, deferred, context, is_listed };
        let outcome = async {
            permit.check_earlier_answer(changed.as_ref())?;
            let mut plan =
                tool.boxed_plan(changed.clone().map_or(Ok(arguments.clone()), |it| tool.check(it))?, context).await?;
            // A rule that names a tool also holds for a call that would need no permission.
            if plan.operations.is_empty() && context.permissions.policy.rules.restricts_tool(&call.name) {
                let arguments = changed.as_ref().unwrap_or(&arguments).clone();
                plan.operations.push(Operation::HostTool { tool: call.name.clone(), arguments });
            }
            let permitted = permit.obtain(&plan.operations, plan.preview, plan.justification).await;
            permitted.map_err(|error| with_advice(error, plan.advice))?;
            self.checkpoint(tool, &plan.operations, context).await?;
            self.journal.stage(Record::ToolsStarted { tool_call_ids: vec![call.id.clone()] });
            self.journal.save().await.map_err(|error| batch.fail(error))?;
            if self.has_own_workspace(tool, context) {
                leaks::learn_workspace(context, Default::default()).await;
            }
            let outcome = plan.work.await;
            self.tell_instructions(&plan.operations).await;
            outcome
        };
        let outcome = outcome.await;
        if outcome.as_ref().is_err_and(|error| error.code == Code::ApprovalPending) && self.has_subagent(&call.id) {
            deferred.wait();
        }
        if deferred.is_waiting() {
            return outcome;
        }
        if tool.effects.changes != Changes::Nothing {
            // On the heap, so that a call that only reads doesn't carry this future.
            Box::pin(self.learn_written(tool, &call.arguments, outcome.as_ref().ok(), context)).await;
        }
        if !self.hooks.present.after_tool_call {
            return outcome;
        }
        let output = self.for_model(outcome, context).await;
        let call = ToolCallInfo::new(context, changed.as_ref().unwrap_or(&arguments));
        let amended = self.hooks.ask(Hook::AfterToolCall { call, result: &output }, &context.cancel).await?;
        amended.map_or(Ok(output), ToolOutput::checked)
    }

    fn has_subagent(&self, call_id: &str) -> bool {
        self.open_calls().iter().any(|open| open.call.id == call_id && open.subagent.is_some())
    }

    /// The result as the model gets it. Media are prepared first, so that the text of a file is masked too.
    async fn for_model(&self, outcome: Result<ToolOutput>, context: &ToolContext) -> ToolOutput {
        output::cut(self.mask(prepare_media(outcome, context).await), context).await
    }

    /// Gives the model the instructions of the subfolders that `operations` touch.
    async fn tell_instructions(&self, operations: &[Operation]) {
        let paths = subfolders::paths_in(operations, &self.context.permissions.policy.cwd);
        if self.loads_instructions && !paths.is_empty() {
            let (context, journal, max_turns) = (self.context.clone(), self.journal.clone(), self.max_history_turns);
            let tell = move || {
                subfolders::tell(&paths, &context, &journal, max_turns);
                Ok(())
            };
            _ = blocking(tell).await;
        }
    }

    /// Starts to record what the call changes in the workspace.
    async fn checkpoint(&self, tool: &CheckedTool, operations: &[Operation], context: &ToolContext) -> Result<()> {
        let target = |operation: &Operation| match operation {
            Operation::FileWrite { target, .. } => Some(target.clone()),
            _ => None,
        };
        let changes_others = match tool.effects.changes {
            Changes::Nothing => return Ok(()),
            Changes::WhatPresetAllows
                if context.permissions.preset() == Preset::ReadOnly
                    && operations.iter().all(Operation::is_confined) =>
            {
                return Ok(());
            }
            Changes::DeclaredFiles => false,
            Changes::WhatPresetAllows | Changes::Anything => true,
        };
        self.checkpoints.begin_call(context, operations.iter().filter_map(target).collect(), changes_others).await
    }

    /// Saves `message`, which is staged in the journal, and then tells the listeners.
    pub async fn save(&self, message: &Message) -> Result<()> {
        self.journal.save().await?;
        self.context.events.emit(MessageEvent::Saved { message }.into());
        Ok(())
    }
}

fn with_advice(error: Error, advice: Option<String>) -> Error {
    match advice.filter(|_| error.code == Code::PermissionDenied) {
        Some(advice) => Error { message: format!("{} {advice}", error.message), ..error },
        None => error,
    }
}

async fn prepare_media(outcome: Result<ToolOutput>, context: &ToolContext) -> Result<ToolOutput> {
    let mut output = outcome?;
    let report = |reason: &str| context.events.emit(RunEvent::RequestAdjusted { reason }.into());
    media::prepare(&mut output.content, &context.cancel, report).await;
    Ok(output)
}

/// Runs a call that the host makes outside any session, where nobody can approve anything.
pub async fn run_directly(tool: &CheckedTool, arguments: Arguments, context: ToolContext) -> Result<ToolOutput> {
    let context = &tool.scope(ToolContext { tool_name: tool.spec.name.clone(), denials: Arc::default(), ..context });
    let (approvals, deferred) =
        (&Approvals::new(String::new(), Arc::new(Silent), Grants::default()), &DeferredApproval::default());
    let output = async {
        let plan = tool.boxed_plan(tool.check(arguments)?, context).await?;
        Permit { approvals, deferred, context, is_listed: &|_| false }
            .obtain(&plan.operations, plan.preview, plan.justification)
            .await?;
        plan.work.await
    };
    let output = prepare_media(output.await, context).await;
    if context.cancel.is_cancelled() && !output.as_ref().is_ok_and(|output| !output.is_error) {
        return Err(Error::new(Code::Aborted, "The call was aborted."));
    }
    output
}
