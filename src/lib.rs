//! Loop's engine. Each module imports only from those below it in this list:
//!
//! `node`, `assistant`, `session`, `agent`, `context`, `mcp`, `checkpoint`, `tool`, `permission`, `sandbox`,
//! `provider`, `store`, and then the leaves. Commands go down and events come up.

pub mod node;

pub mod assistant;

pub mod session;

pub mod agent;

pub mod context;

pub mod mcp;

pub mod checkpoint;

pub mod tool;

pub mod permission;

pub mod sandbox;

pub mod provider;

pub mod store;

pub mod env;
pub mod error;
pub mod event;
pub mod files;
pub mod image;
pub mod json;
pub mod message;
pub mod preset;
pub mod settings;
pub mod task;
pub mod text;
