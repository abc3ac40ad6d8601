//! Loop's engine. Each module imports only from those after it, and docs/architecture.md says what each is for.
//! Commands go down and events come up.
//!
//! Only `node` is public, so that the compiler finds what it doesn't use.

#![cfg_attr(fuzzing, allow(clippy::new_without_default, reason = "`fuzzed` makes private types public"))]

pub mod node;

mod assistant;

mod session;

mod agent;

mod executor;

mod context;

mod checkpoint;

mod mcp;

mod tool;

mod shell;

mod permission;

mod workspace;

mod provider;

mod media;

mod store;

mod secret;

mod sandbox;

mod env;
mod error;
mod event;
mod files;
mod found_tools;
mod json;
mod message;
mod planning;
mod preset;
mod question;
mod saved_text;
mod settings;
mod task;
mod text;

/// What the targets of fuzz/ work on.
#[cfg(fuzzing)]
pub mod fuzzed {
    pub use crate::{
        context::{imports::mentions, skills::front_matter::split},
        env::Env,
        error::{Code, Error},
        json::{parse_loosely, to_string},
        media::pdf::read as read_pdf,
        message::{AssistantMessage, Block, Message, StopReason, ToolCall, ToolSpec},
        permission::{
            HostPattern, Policy, RuleOptions, Rules,
            command::{CommandPattern, Match, Script},
            path_pattern::PathPattern,
        },
        provider::{Api, replay},
        secret::{Masker, StreamMasker, dotenv::patterns as dotenv_patterns, dotenv_variables},
        store::{Entry, History, reader::Reader},
        text::decode,
        tool::{
            Arguments, CheckedTool, Effects, Plan, Tool, ToolContext, Toolset,
            edit::{hunks::apply as apply_hunks, splice::apply},
            output::terminal::Terminal,
            patch::parse::{Section, parse as parse_patch},
            read::notebook::without_data,
            repair::repair,
        },
    };
}
