//! The `cron` tool: one chat's own jobs.

use std::{num::NonZeroU64, sync::Arc};

use jiff::{Timestamp, tz::Offset};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cron, Job, Listed, Schedule, schedule::Fields};
use crate::{
    assistant::{Address, chat::Chat},
    error::{Code, Error, Result},
    event::ToolOutput,
    json,
    message::ToolSpec,
    task::blocking,
    tool::{Arguments, Changes, Effects, Plan, Tool, ToolContext, limit, spec, typed},
};

/// Each run costs the host a request, so a chat's jobs have limits that the host's own don't.
const MAX_JOBS: usize = 50;
const MIN_INTERVAL_MS: i64 = 60_000;

pub struct CronTool(pub Arc<Cron>, pub Arc<Chat>);

#[derive(Deserialize)]
struct Input {
    action: String,
    #[serde(default)]
    id: String,
    #[serde(default)]
    message: String,
    at: Option<Value>,
    in_seconds: Option<u32>,
    every_seconds: Option<u32>,
    cron: Option<String>,
    tz: Option<String>,
}

impl Tool for CronTool {
    fn spec(&self) -> ToolSpec {
        let description = "Manage this chat's scheduled jobs. When one is due you get its message, and your reply goes \
                           to the chat. add takes a message and one of at, in_seconds, every_seconds and cron.";
        let properties = json!({
            "action": { "type": "string", "enum": ["add", "list", "remove", "enable", "disable"] },
            "id": { "type": "string" },
            "message": { "type": "string", "maxLength": 4000 },
            "at": { "type": "string", "description": "ISO time; local unless it has an offset" },
            "in_seconds": { "type": "integer", "minimum": 1 },
            "every_seconds": { "type": "integer", "minimum": MIN_INTERVAL_MS / 1000 },
            "cron": { "type": "string", "description": "Five fields" },
            "tz": { "type": "string", "description": "IANA zone, if not the local one" },
        });
        spec("cron", description, properties, &["action"])
    }

    fn effects(&self) -> Effects {
        Effects::changing(Changes::Nothing)
    }

    async fn plan<'a>(&'a self, arguments: Arguments, _: &'a ToolContext) -> Result<Plan<'a>> {
        let (input, cron, address): (Input, _, _) = (typed(arguments)?, self.0.clone(), self.1.turn()?.address);
        let (key, id) = (address.session_key.clone(), input.id.clone());
        let is_own = move |job: &Job| job.address().is_ok_and(|owner| owner.session_key == key);
        let matches = {
            let is_own = is_own.clone();
            move |job: &Job| job.id == id && is_own(job)
        };
        let done = |found: bool| match found {
            true => Ok("Done.".to_owned()),
            false => Err(Error::tool("This chat has no job with that id. Use list.")),
        };
        Ok(Plan::new([], async move {
            let text = match input.action.as_str() {
                "add" => self.add(input, address, is_own).await,
                "list" => blocking(move || cron.list()).await.map(|jobs| {
                    let own: Vec<_> =
                        jobs.iter().filter(|listed| is_own(&listed.job)).map(|job| self.describe(job)).collect();
                    if own.is_empty() { "No jobs.".into() } else { own.join("\n") }
                }),
                "remove" => cron.remove(matches).await.and_then(done),
                action => cron.enable(matches, action == "enable").await.and_then(done),
            };
            Ok(ToolOutput::text(format!(
                "{}\nIt is now {}.",
                text.map_err(hide_file_content)?,
                self.time(self.0.now())
            )))
        }))
    }
}

impl CronTool {
    async fn add(
        &self,
        input: Input,
        owner: Address,
        is_own: impl Fn(&Job) -> bool + Send + 'static,
    ) -> Result<String> {
        let Input { message, at, in_seconds, every_seconds, cron, tz, .. } = input;
        let now = self.0.now();
        if at.is_some() && in_seconds.is_some() {
            return Err(Error::tool("Give either at or in_seconds."));
        }
        let at = at.or(in_seconds.map(|seconds| (now + i64::from(seconds) * 1000).into()));
        let every_ms = every_seconds.and_then(|seconds| NonZeroU64::new(u64::from(seconds) * 1000));
        if cron.as_ref().is_some_and(|cron| cron.split_whitespace().count() > 5) {
            return Err(Error::tool("cron takes five fields: minute, hour, day, month and weekday."));
        }
        // The job keeps the zone, so it doesn't move when the assistant's zone changes.
        let local = self.1.assistant.config.timezone.iana_name().filter(|_| every_ms.is_none());
        let tz = tz.or(local.map(String::from));
        if cron.is_some() && tz.is_none() && every_ms.is_none() {
            return Err(Error::tool("The local time zone has no IANA name. Give tz."));
        }
        let schedule = Schedule::try_from(Fields { at, every_ms, cron, tz })
            .map_err(|problem| Error::tool(format!("Invalid schedule: {problem}.")))?;
        if schedule.next(now).is_some_and(|first| first <= now) {
            return Err(Error::tool(format!("That time has passed. It is now {}.", self.time(now))));
        }
        let admit = move |jobs: &[Job]| match jobs.iter().filter(|job| is_own(job)).count() {
            MAX_JOBS.. => Err(Error::tool(format!("This chat is at its limit of {MAX_JOBS} jobs. Remove one."))),
            _ => Ok(()),
        };
        Ok(format!("Added {}", self.describe(&self.0.add(Job::new(schedule, message, owner), admit).await?)))
    }

    fn describe(&self, Listed { job, next_run_at }: &Listed) -> String {
        let next = next_run_at.map_or("disabled".into(), |at| format!("next at {}", self.time(at)));
        let message = json::to_string(limit::head(&job.message, usize::MAX, 400));
        // The model would take an expression with no zone for local time.
        let zone = if matches!(job.schedule, Schedule::Cron { tz: None, .. }) { " in UTC" } else { "" };
        format!("{}: {message}, {}{zone}, {next}", job.id, json::to_string(&job.schedule))
    }

    /// `ms` as local time with its offset.
    fn time(&self, ms: i64) -> String {
        let Ok(time) = Timestamp::from_millisecond(ms) else { return ms.to_string() };
        match self.1.assistant.config.timezone.to_offset(time) {
            Offset::UTC => format!("{time:.0}"),
            offset => format!("{:.0}", time.display_with_offset(offset)),
        }
    }
}

/// Replaces an error about the job file, since its message may quote another chat's job.
fn hide_file_content(error: Error) -> Error {
    match error.code {
        Code::InvalidSettings => Error::tool("The job file is damaged. Its owner has to repair it."),
        _ => error,
    }
}
