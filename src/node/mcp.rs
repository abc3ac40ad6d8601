//! What `McpManager` stands on. When it is collected or its thread ends, the servers that no session uses end too.

use std::{path::Path, sync::Arc};

use napi_derive::napi;

use super::{
    encode, parse,
    port::{Port, runtime},
};
use crate::mcp::Manager;

#[napi]
pub struct Mcp(pub(super) Arc<Manager>);

#[napi]
impl Mcp {
    #[napi(factory, catch_unwind)]
    pub fn from_servers(servers: String, env: String) -> napi::Result<Self> {
        let (servers, env) = (parse("mcpServers", &servers)?, parse("env", &env)?);
        let _context = runtime()?.enter();
        Ok(Self(Manager::start(servers, &env)?))
    }

    #[napi(factory, catch_unwind)]
    pub fn from_file(path: String, env: String) -> napi::Result<Self> {
        let _context = runtime()?.enter();
        Ok(Self(Manager::from_file(Path::new(&path), &parse("env", &env)?)?))
    }

    #[napi(catch_unwind)]
    pub fn list(&self) -> String {
        encode(&self.0.list())
    }

    #[napi(catch_unwind)]
    pub fn ready(&self, port: &Port) -> napi::Result<u32> {
        let manager = self.0.clone();
        port.peer(0).start(async move { Ok(manager.ready().await) })
    }

    #[napi(catch_unwind)]
    pub fn retry(&self, port: &Port, name: String) -> napi::Result<u32> {
        let (manager, name) = (self.0.clone(), parse::<String>("name", &name)?);
        port.peer(0).start(async move { manager.retry(&name).await })
    }

    #[napi(catch_unwind)]
    pub fn close(&self, port: &Port) -> napi::Result<u32> {
        let manager = self.0.clone();
        manager.stop();
        port.peer(0).start(async move {
            manager.close().await;
            Ok(())
        })
    }
}
