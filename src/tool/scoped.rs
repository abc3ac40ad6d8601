//! A built-in tool with its own workspace and limits, as made by `createReadTool` and similar functions.
//!
//! Called directly, it answers to those limits alone. In a session it also answers to the session: the lower of the two
//! presets holds, so that listing such a tool never lifts the session's, and requests go to the session's handler.
//!
//! The tools of one workspace share a shell, and so their `$TMPDIR`, if they have the same caller or are all called directly.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::Deserialize;
use ts_rs::TS;

use super::{Arguments, CheckedTool, Effects, Plan, Tool, ToolContext};
use crate::{
    env::Env,
    error::{Error, Result},
    event::Silent,
    message::ToolSpec,
    permission::{Permissions, Policy},
    preset::Preset,
    provider::{ModelRuntime, RuntimeOptions},
    secret::Secrets,
    settings::{self, Settings},
    shell::Shell,
};

/// The options of `createReadTool`, `createBashTool`, `createEditTool` and `createWriteTool`.
#[derive(Clone, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(optional_fields)]
pub struct BuiltinToolOptions {
    /// Default: `read-only`. In a session, the default is the session's preset, and the lower of the two holds.
    permission_preset: Option<Preset>,
    /// Files and folders to treat like Loop's own storage: hidden, and never written unasked.
    protected_paths: Option<Vec<PathBuf>>,
}

#[derive(Clone, Deserialize, TS)]
pub struct ToolScope {
    tool: String,
    cwd: PathBuf,
    options: BuiltinToolOptions,
}

pub struct ScopedTool {
    tool: Arc<CheckedTool>,
    spec: ToolSpec,
    scope: ToolScope,
    /// Whether the session's preset caps this tool's. It doesn't for an `Agent`, which has no preset.
    is_capped: bool,
    /// For an unrestricted and for a restricted preset, what the last such call ran with.
    last: Mutex<[Option<Setting>; 2]>,
}

struct Setting {
    caller: Weak<Permissions>,
    permissions: Arc<Permissions>,
    shell: Arc<Shell>,
}

/// What tools must have in common to share a shell.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    caller: Caller,
    cwd: PathBuf,
    storage: Vec<PathBuf>,
    is_restricted: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Caller {
    /// The address of a list that all policies of one session share. No other session gets it while a shell lives.
    Session(usize),
    /// The environment that the tool was made in.
    Host(Vec<(String, String)>),
}

impl Place {
    fn new(policy: &Policy, preset: Preset, is_direct: bool) -> Self {
        let caller = match is_direct {
            true => Caller::Host(policy.env.iter().map(|(name, value)| (name.into(), value.into())).collect()),
            false => Caller::Session(Arc::as_ptr(&policy.granted).addr()),
        };
        Self { caller, cwd: policy.cwd.clone(), storage: policy.storage.clone(), is_restricted: preset.is_restricted() }
    }
}

/// The shell for a tool that has `policy` and `preset`, and is called in `context`.
fn shared_shell(policy: Policy, preset: Preset, context: &ToolContext) -> Arc<Shell> {
    static SHELLS: Mutex<BTreeMap<Place, Weak<Shell>>> = Mutex::new(BTreeMap::new());
    let (is_direct, callers) = (context.journal.is_none(), &context.shell.permissions);
    let place = Place::new(&policy, preset, is_direct);
    if !is_direct && place == Place::new(&callers.policy, callers.chosen_preset(), false) {
        return context.shell.clone();
    }
    let mut shells = SHELLS.lock();
    if let Some(shell) = shells.get(&place).and_then(Weak::upgrade) {
        let keys = policy.key_variables.read().iter().cloned().collect();
        shell.permissions.policy.hide_keys(keys);
        return shell;
    }
    shells.retain(|_, shell| shell.strong_count() > 0);
    let shell = Arc::new(Shell::new(Arc::new(Permissions::new(policy, preset))));
    shells.insert(place, Arc::downgrade(&shell));
    shell
}

impl ScopedTool {
    /// `spec` replaces the built-in tool's own.
    pub fn new(mut scope: ToolScope, spec: Option<ToolSpec>, is_capped: bool) -> Result<Self> {
        scope.cwd = settings::workspace(Some(&scope.cwd))?;
        let unknown = || Error::invalid(format!("No built-in tool is named {:?}.", scope.tool));
        let tool = CheckedTool::builtin(&scope.tool).ok_or_else(unknown)?;
        let spec = spec.unwrap_or_else(|| ToolSpec::clone(&tool.spec));
        Ok(Self { tool, spec, scope, is_capped, last: Mutex::default() })
    }

    pub fn cwd(&self) -> &PathBuf {
        &self.scope.cwd
    }

    /// The context for a direct call, which has no session. It reads the settings, so it may block.
    pub fn direct_context(&self, env: Env, node: PathBuf) -> Result<ToolContext> {
        let mut policy = Policy::new(self.cwd().clone(), env.clone(), Default::default());
        policy.node = Some(node);
        let agent_dir = settings::agent_dir(None, &env)?;
        policy.protect(&agent_dir);
        policy.protect(&env.expand("~/.loop"));
        // No model is needed here, so one that is badly configured is no reason to fail.
        let model = Settings::load(&agent_dir).ok().and_then(|settings| settings.default_model);
        let runtime = ModelRuntime::new(RuntimeOptions { env, ..Default::default() }, model.as_ref());
        let keys =
            runtime.and_then(|runtime| Ok(runtime.key_variables(&runtime.default_model(model.as_ref())?.provider)));
        policy.hide_keys(keys.unwrap_or_else(|_| vec!["LOOP_AI_API_KEY".into()]));
        let permissions = Arc::new(Permissions::new(policy, Preset::default()));
        Ok(ToolContext::new(permissions, Secrets::disabled(), Arc::new(Silent), None))
    }
}

impl Tool for ScopedTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effects(&self) -> Effects {
        self.tool.effects
    }

    fn builtin_name<'a>(&'a self, _: &'a str) -> Option<&'a str> {
        Some(&self.scope.tool)
    }

    fn scope(&self, context: ToolContext) -> ToolContext {
        let (outer, options) = (&context.permissions, &self.scope.options);
        let wanted = options.permission_preset.unwrap_or(outer.preset());
        let preset = if self.is_capped { wanted.min(outer.preset()) } else { wanted };
        let last = &mut self.last.lock()[usize::from(preset.is_restricted())];
        last.take_if(|it| {
            it.caller.as_ptr() != Arc::as_ptr(outer)
                || it.shell.permissions.chosen_preset().is_restricted() != preset.is_restricted()
        });
        let Setting { permissions, shell, .. } = last.get_or_insert_with(|| {
            let mut policy = outer.policy.moved_to(self.cwd().clone());
            for path in options.protected_paths.iter().flatten() {
                policy.protect(&policy.env.expand(path));
            }
            let shell = shared_shell(policy, preset, &context);
            // A copy of the shell's policy opens the shell's temporary folder to this tool.
            let permissions = Arc::new(Permissions::new(shell.permissions.policy.clone(), preset));
            Setting { caller: Arc::downgrade(outer), permissions, shell }
        });
        permissions.set_preset(preset);
        ToolContext { permissions: permissions.clone(), shell: shell.clone(), ..context }
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        self.tool.boxed_plan(self.tool.check(arguments)?, context).await
    }
}
