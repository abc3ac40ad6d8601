//! What the tools of `createReadTool` and its kin stand on when they are called directly.

use std::{path::PathBuf, sync::Arc};

use napi_derive::napi;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{encode, parse, port::Port, session::Stop};
use crate::{
    env::Env,
    permission::Permissions,
    task::blocking,
    tool::{PlacedTool, Tool},
};

#[napi]
pub struct Builtin {
    tool: Arc<PlacedTool>,
    env: Env,
    node: PathBuf,
    permissions: Arc<OnceCell<Arc<Permissions>>>,
}

#[napi]
impl Builtin {
    #[napi(constructor, catch_unwind)]
    pub fn new(placement: String, env: String, node: String) -> napi::Result<Self> {
        let tool = Arc::new(PlacedTool::new(parse("argument", &placement)?, None, false)?);
        Ok(Self { tool, env: parse("environment", &env)?, node: node.into(), permissions: Arc::default() })
    }

    /// The tool's spec, whether it is read-only, and its real workspace.
    #[napi(catch_unwind)]
    pub fn describe(&self) -> String {
        encode(&json!([self.tool.spec(), self.tool.read_only(), self.tool.cwd().to_string_lossy()]))
    }

    #[napi(catch_unwind)]
    pub fn execute(&self, port: &Port, args: String, stop: &Stop) -> napi::Result<u32> {
        let (arguments, cancel) = (parse("arguments", &args)?, stop.0.clone());
        let (tool, env, node, cell) =
            (self.tool.clone(), self.env.clone(), self.node.clone(), self.permissions.clone());
        port.peer(0).start(async move {
            let own = Arc::clone(&tool);
            let permissions = cell.get_or_try_init(|| blocking(move || own.default_permissions(env, node))).await?;
            tool.run(arguments, Arc::clone(permissions), cancel).await
        })
    }
}
