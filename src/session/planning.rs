//! Plan mode: the agent investigates and submits a plan, and only the host can start the work.
//!
//! Two things hold it to that. The model is offered no tool that writes, and [`Permissions`] treat the session as
//! read-only, with no approval that could lift that.
//!
//! [`Permissions`]: crate::permission::Permissions

use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::json;
use ts_rs::TS;

use super::{Claim, Session};
use crate::{
    error::{Error, Result},
    event::{RunEvent, ToolOutput},
    message::ToolSpec,
    planning::{Mode, PlanStatus, Planning, SubmittedPlan},
    store::{History, Record},
    tool::{self, Arguments, Changes, CheckedTool, Effects, Plan, Tool, ToolContext, Toolset},
};

pub const GUIDANCE: &str = "You are in plan mode, which only the host can end: no message does. Investigate, but change \
                            nothing; commands can't write or use the network. Find facts yourself, and ask the user \
                            only about requirements and choices that matter. Answer a question directly. For a request \
                            to build or change something, end by calling submit_plan with a plan that leaves no \
                            decision open: the goal, the steps, your assumptions, and how to check the result, in as \
                            much detail as the task needs. A revised plan replaces the whole of the last one.";

pub const SUBMIT_PLAN: &str = "submit_plan";
static TOOL: LazyLock<Arc<CheckedTool>> = LazyLock::new(|| CheckedTool::new(Arc::new(SubmitPlan)));

/// Names one version of a plan.
#[derive(Clone, Deserialize, TS)]
#[serde(deny_unknown_fields)]
pub struct PlanRef {
    /// The plan's `id`.
    id: String,
    /// The plan's `version`.
    version: usize,
}

/// The tools of plan mode, with the session's toolset that they were chosen from.
pub type PlanTools = Option<(Arc<Toolset>, Arc<Toolset>)>;

impl Session {
    /// The tools that the model is offered now.
    pub fn tools(&self) -> Arc<Toolset> {
        let all = self.tools.lock().clone();
        // A sub-agent was given its tools from among these.
        if !self.permissions.is_planning() || self.parent.is_some() {
            return all;
        }
        let mut known = self.plan_tools.lock();
        known.take_if(|(source, _)| !Arc::ptr_eq(source, &all));
        let choose = || {
            let only_reads =
                |tool: &CheckedTool| matches!(tool.effects.changes, Changes::Nothing | Changes::WhatPresetAllows);
            let kept = all.only(|tool| only_reads(tool) && !tool.is_remote() && tool.spec.name != SUBMIT_PLAN);
            (all.clone(), Arc::new(kept.with([TOOL.clone()]).unwrap_or(kept)))
        };
        known.get_or_insert_with(choose).1.clone()
    }

    /// Stages a change of mode. `plan` is what becomes of a plan that waits for review.
    pub(super) async fn change_mode(&self, mode: Mode, plan: PlanStatus) {
        if self.journal.read(|history| history.planning.mode) != mode {
            self.journal.stage(Record::Mode { mode, plan });
            self.permissions.set_planning(mode == Mode::Plan);
            if mode == Mode::Plan {
                self.stop_processes("for plan mode").await;
            }
        }
    }

    /// Tells listeners of the mode and the plans, if they are no longer `before`.
    pub(super) fn announce_planning(&self, before: &Planning) {
        let planning = &self.journal.read(|history| history.planning.clone());
        if planning != before {
            self.emit(RunEvent::PlanningChanged { planning });
        }
    }

    /// The plan that `chosen` names, if it still waits for review.
    fn plan_to_review(&self, chosen: &PlanRef) -> Result<SubmittedPlan> {
        self.journal.read(|history| {
            if !history.queue.inputs.is_empty() {
                return Err(Error::invalid(
                    "The plan can't be settled while input is queued. Delete that, or let it run.",
                ));
            }
            let ready = history.planning.ready().filter(|plan| plan.id == chosen.id && plan.version == chosen.version);
            let stale =
                "Invalid plan: only the last of state.planning.plans can be settled, and only while it is ready.";
            ready.cloned().ok_or_else(|| Error::invalid(stale))
        })
    }

    /// The prompt that starts the work on `chosen`.
    pub(super) fn prompt_for_plan(&self, chosen: &PlanRef) -> Result<String> {
        let SubmittedPlan { title, markdown, .. } = self.plan_to_review(chosen)?;
        Ok(format!("Plan mode is over, and I accept this plan. Carry it out.\n\n# {title}\n\n{markdown}"))
    }
}

impl Claim {
    pub async fn set_mode(self, mode: Mode) -> Result<()> {
        self.save_mode(mode, PlanStatus::Superseded).await
    }

    pub async fn skip_plan(self, chosen: PlanRef) -> Result<()> {
        self.session.plan_to_review(&chosen)?;
        self.save_mode(Mode::Execute, PlanStatus::Skipped).await
    }

    async fn save_mode(self, mode: Mode, plan: PlanStatus) -> Result<()> {
        let session = &self.session;
        let before = session.journal.read(|history| history.planning.clone());
        session.change_mode(mode, plan).await;
        // A draft has no file until its first prompt.
        if !session.journal.is_draft() {
            session.journal.commit().await?;
        }
        session.announce_planning(&before);
        Ok(())
    }
}

struct SubmitPlan;

#[derive(Deserialize)]
struct Input {
    title: String,
    markdown: String,
}

impl Tool for SubmitPlan {
    fn spec(&self) -> ToolSpec {
        let description = "Give the user your whole plan to review. This ends your turn, so call it alone and last.";
        let text = |most: usize| json!({ "type": "string", "maxLength": most });
        let properties = json!({ "title": text(300), "markdown": text(100_000) });
        tool::spec(SUBMIT_PLAN, description, properties, &["title", "markdown"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::Nothing)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { title, markdown } = tool::typed(arguments)?;
        let (title, markdown) = (title.trim().to_owned(), Arc::<str>::from(markdown.trim()));
        if title.is_empty() || markdown.is_empty() {
            return Err(Error::tool("A plan needs a title, and its text in markdown."));
        }
        Ok(Plan::new([], async move {
            let journal = context.journal.as_ref().ok_or_else(Error::closed)?;
            let (id, version) =
                (uuid::Uuid::new_v4().to_string(), journal.read(|it: &History| it.planning.plans.len() + 1));
            let result = ToolOutput::text(format!("Version {version} of the plan is with the user."));
            let result = result.with_details(json!({ "id": id, "version": version }));
            journal.stage(Record::Plan(SubmittedPlan {
                id,
                version,
                title,
                markdown,
                status: PlanStatus::Ready,
                made_at: 0,
            }));
            journal.save().await?;
            let planning = &journal.read(|history| history.planning.clone());
            context.events.emit(RunEvent::PlanningChanged { planning }.into());
            Ok(result)
        }))
    }
}
