//! A server that runs as a child process. The sandbox's launcher starts it, confined or not, and so neither it nor its
//! descendants outlive the [`Child`] or the host.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use parking_lot::Mutex;
use rmcp::{
    RoleClient,
    transport::{Transport, async_rw::AsyncRwTransport},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    time::timeout,
};
use tokio_util::{io::StreamReader, task::AbortOnDropHandle};

use super::{MAX_MESSAGE_BYTES, failure::printable};
use crate::{
    env::Env,
    error::{Error, Result, describe},
    json,
    preset::Preset,
    provider::auth::Function,
    sandbox::{Launcher, Process, Program, Signal, Stdio, os, pipe, runnable, which},
    shell::{Shell, base_variables},
    task::blocking,
    text::decode,
};

/// How long a server has to exit once its input has ended, and again after each signal.
const GRACE: Duration = Duration::from_millis(500);
const STDERR_KEPT: usize = 2048;

#[derive(Clone)]
pub struct Command {
    program: PathBuf,
    args: Vec<String>,
    /// The variables of a server that is not confined, and those that it is given either way.
    base: BTreeMap<String, String>,
    own: BTreeMap<String, String>,
    cwd: PathBuf,
    sandbox: Option<Arc<Sandbox>>,
    /// Gives the preset, in place of the shell.
    pub preset_function: Option<Function>,
}

struct Sandbox {
    shell: Arc<Shell>,
    started_under: Mutex<Option<Preset>>,
}

pub struct Child {
    process: Process,
    /// Gives the end of what the server wrote to standard error.
    stderr: AbortOnDropHandle<Vec<u8>>,
}

impl Command {
    /// With a `shell`, it is confined as that shell's commands are.
    pub fn new(
        program: &str,
        args: Vec<String>,
        own: BTreeMap<String, String>,
        cwd: PathBuf,
        host: &Env,
        shell: Option<Arc<Shell>>,
    ) -> Self {
        let sandbox = shell.map(|shell| Arc::new(Sandbox { shell, started_under: Mutex::default() }));
        Self {
            program: host.expand(program),
            args,
            base: base_variables(host),
            own: os::comparable_variables(own),
            cwd,
            sandbox,
            preset_function: None,
        }
    }

    /// Whether it was confined under another preset than the one now in force.
    pub async fn is_outdated(&self) -> bool {
        self.confinement()
            .await
            .is_some_and(|(sandbox, now)| sandbox.started_under.lock().is_some_and(|then| then != now))
    }

    /// Its sandbox, and the preset now in force. A server that asks to be confined is so under full access too.
    async fn confinement(&self) -> Option<(Arc<Sandbox>, Preset)> {
        let sandbox = self.sandbox.clone()?;
        let preset = match &self.preset_function {
            Some(function) => {
                let given = function.call("permissionPreset").await.ok();
                given.and_then(|given| serde_json::from_value(given).ok()).unwrap_or(Preset::ReadOnly)
            }
            None => sandbox.shell.permissions.preset(),
        };
        Some((sandbox, if preset.is_restricted() { preset } else { Preset::WorkspaceWrite }))
    }

    pub async fn spawn(&self) -> Result<(Child, impl Transport<RoleClient> + use<>)> {
        let (command, confinement) = (self.clone(), self.confinement().await);
        let (program, launcher) = blocking(move || command.prepare(confinement)).await?;
        let connect = || {
            let ((to_input, input), (from_output, output)) = (pipe::to_program()?, pipe::from_program()?);
            let (from_errors, errors) = pipe::from_program()?;
            let stdio = Stdio { input: Some(input), output, errors: Some(errors) };
            Ok((stdio, AsyncRwTransport::new(messages(from_output), to_input), from_errors))
        };
        let (stdio, transport, errors) = connect().map_err(|error: io::Error| Error::tool(describe(&error)))?;
        let process = launcher.spawn(program, stdio)?;
        Ok((Child { process, stderr: AbortOnDropHandle::new(tokio::spawn(last_bytes(errors))) }, transport))
    }

    /// It may block.
    fn prepare(self, confinement: Option<(Arc<Sandbox>, Preset)>) -> Result<(Program, Launcher)> {
        let path = self.locate()?;
        let (launcher, base) = match confinement {
            Some((sandbox, preset)) => {
                *sandbox.started_under.lock() = Some(preset);
                sandbox.shell.confine(preset, path.parent().into_iter().map(PathBuf::from).collect())?
            }
            None => (Launcher::unconfined()?, self.base.into_iter().map(os_pair).collect()),
        };
        let env = BTreeMap::from_iter(base.into_iter().chain(self.own.into_iter().map(os_pair))).into_iter().collect();
        Ok((Program { path, args: self.args.into_iter().map(Into::into).collect(), env, cwd: self.cwd }, launcher))
    }

    fn locate(&self) -> Result<PathBuf> {
        let name = self.program.to_string_lossy();
        let path = if name.contains(std::path::is_separator) {
            let named = self.cwd.join(&self.program);
            runnable(named.clone()).or(Some(named))
        } else {
            // A relative entry would let a file in the working folder stand in for the program.
            let folders = self.own.get("PATH").or(self.base.get("PATH")).into_iter().flat_map(env::split_paths);
            which(&name, folders.filter(|folder| Path::is_absolute(folder)))
        };
        path.ok_or_else(|| {
            let remedy = if name.contains(' ') { "Put its arguments in args" } else { "Install it, or give its path" };
            Error::tool(format!("The command {name:?} is not on PATH. {remedy}."))
        })
    }
}

fn os_pair((name, value): (String, String)) -> (OsString, OsString) {
    (name.into(), value.into())
}

impl Child {
    /// Stops the server, whose input should have ended. Gives sentences on how it went, for an error's message.
    pub async fn end(mut self) -> String {
        let mut report = match timeout(GRACE, self.process.wait()).await {
            Ok(Ok(exit)) => match (exit.status.code(), os::signal_of(exit.status)) {
                (Some(code), _) => format!(" It exited with code {code}."),
                (_, signal) => format!(" It was killed by signal {}.", signal.unwrap_or_default().0),
            },
            Ok(Err(error)) => format!(" {error}."),
            Err(_) => {
                for signal in [Signal::TERM, Signal::KILL] {
                    self.process.signal(signal);
                    if timeout(GRACE, self.process.wait()).await.is_ok() {
                        break;
                    }
                }
                String::new()
            }
        };
        drop(self.process);
        if let Ok(Ok(bytes)) = timeout(GRACE, self.stderr).await {
            let text = printable(&String::from_utf8_lossy(&bytes));
            if !text.trim().is_empty() {
                report += &format!(" Its standard error ended with:\n{}", text.trim());
            }
        }
        report
    }
}

/// Cleans the server's output for `rmcp`, which would drop an answer that has an unpaired surrogate, and would reply to
/// a JSON log line with an error that the server may log in turn.
fn messages(output: pipe::Receiver) -> impl AsyncRead + Send + Unpin {
    let lines =
        stream::try_unfold((BufReader::with_capacity(1 << 16, output), false), async |(mut output, was_cut)| {
            let mut line = Vec::new();
            if (&mut output).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
                return io::Result::Ok(None);
            }
            // The library finds out which call an overlong line answers, and fails that one.
            let is_cut = !line.ends_with(b"\n");
            if !is_cut && !was_cut {
                let text = decode(&line);
                let message = text.find('{').map(|start| &text[start..]);
                let message = message.filter(|message| message.contains("\"jsonrpc\"")).unwrap_or("\n");
                line = json::mend_surrogates(message).into_owned().into_bytes();
            }
            Ok(Some((Bytes::from(line), (output, is_cut))))
        });
    StreamReader::new(Box::pin(lines))
}

/// Reads to the end, because a server blocks once a pipe that nobody reads is full.
async fn last_bytes(mut pipe: pipe::Receiver) -> Vec<u8> {
    let mut kept = Vec::with_capacity(8 * STDERR_KEPT);
    while let Ok(1..) = pipe.read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT));
    }
    kept
}
