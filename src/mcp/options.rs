//! The options of a manager that belongs to no session, and so has a workspace of its own.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use ts_rs::TS;

use super::oauth::AuthConfig;
use crate::{
    env::Env,
    error::Result,
    permission::{Permissions, Policy, SandboxOptions},
    preset::Preset,
    provider::auth::Given,
    settings,
    shell::Shell,
};

/// The options of `McpManager`.
#[derive(Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[ts(rename = "McpManagerOptions", optional_fields)]
pub struct ManagerOptions {
    /// Stands in for `process.env`.
    #[ts(as = "Option<_>", optional)]
    pub env: Env,
    /// The workspace, for servers with `roots` or `sandbox`. Default: the process's folder, or the file's.
    pub cwd: Option<PathBuf>,
    /// What servers with `sandbox` may do. A function is asked before each use of such a server, which restarts if
    /// the value has changed. Default, and if the function fails: `read-only`.
    #[ts(type = "PermissionPreset | (() => PermissionPreset | Promise<PermissionPreset>)", optional)]
    pub permission_preset: Option<Given<Preset>>,
    /// Widens or narrows that.
    pub sandbox: Option<SandboxOptions>,
    /// The values of a file's `${input:id}` variables.
    #[ts(type = "Record<string, string>", optional)]
    pub inputs: BTreeMap<String, String>,
    /// OAuth by server name, since a file can't hold functions.
    #[ts(as = "Option<_>", optional)]
    pub auth: BTreeMap<String, AuthConfig>,
}

impl ManagerOptions {
    /// The shell of the workspace, which is `folder` unless the options name one.
    pub(super) fn shell(&self, folder: Option<&Path>) -> Result<Arc<Shell>> {
        let cwd = settings::workspace(self.cwd.as_deref().or(folder))?;
        let mut policy = Policy::new(cwd, self.env.clone(), self.sandbox.clone().unwrap_or_default());
        policy.check_denials()?;
        policy.jail = true;
        let usual = [None, Some(Path::new("~/.loop"))].map(|dir| settings::agent_dir(dir, &self.env));
        usual.iter().flatten().filter(|dir| dir.exists()).for_each(|dir| policy.protect(dir));
        let permissions =
            Permissions::new(policy, Given::split(self.permission_preset.clone()).0.unwrap_or(Preset::ReadOnly));
        Ok(Arc::new(Shell::new(Arc::new(permissions))))
    }
}
