//! Reads the MCP servers from the host's options or a file, and checks each into a [`ResolvedServer`].

use std::{
    collections::BTreeMap,
    fmt,
    num::NonZeroU32,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use globset::{Glob, GlobSet};
use serde::{Deserialize, Deserializer, de, de::IgnoredAny};
use ts_rs::TS;
use url::Url;

use super::{
    credentials::Credentials,
    file::{self, Variables},
    http::Remote,
    oauth::{AuthConfig, OAuth},
    pause::Pause,
    stdio::Command,
};
use crate::{
    env::Env,
    provider::auth::{BEARER, Given, add_key, header_map},
    shell::Shell,
};

const MAX_SERVERS: usize = 256;
const DEFAULT_TIMEOUT_MS: u32 = 120_000;
const DEFAULT_WAIT_MS: u32 = 5_000;

/// MCP servers by name.
#[derive(Clone, Default, TS)]
#[ts(rename = "McpServers")]
pub struct Servers(BTreeMap<String, ServerConfig>);

/// An MCP server: a `command` to start, or a `url` to connect to.
#[derive(Clone, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a server, as { command, args } or { url }")]
#[ts(rename = "McpServerConfig", optional_fields)]
struct ServerConfig {
    /// Default: `stdio` with a `command`, `http` with a `url`.
    r#type: Option<Kind>,
    /// A program on `PATH`, or a path. No shell reads it.
    command: Option<String>,
    /// The arguments of `command`.
    args: Option<Vec<String>>,
    /// Added to the few variables that every server gets.
    #[ts(type = "Record<string, string | undefined>", optional)]
    env: Option<BTreeMap<String, String>>,
    /// A dotenv file with more variables. Those of `env` win.
    env_file: Option<String>,
    /// Default: the process's folder, or that of the file; with `sandbox`, the workspace.
    cwd: Option<String>,
    /// The endpoint of a server over HTTP.
    url: Option<String>,
    /// Sent with every request to `url`, as a bearer token. A function is called for each request.
    #[ts(type = "string | (() => string | Promise<string>)", optional)]
    api_key: Option<Given<String>>,
    /// Sent with every request to `url`. A function is called for each request.
    #[ts(type = "Record<string, string> | (() => Record<string, string> | Promise<Record<string, string>>)", optional)]
    headers: Option<Given<BTreeMap<String, String>>>,
    /// OAuth, for a `url`.
    auth: Option<AuthConfig>,
    /// The tools to keep: the server's own names, or patterns such as `get_*`. Default: all.
    tools: Option<Vec<String>>,
    /// `false` sends this server's schemas with each request, however large they are. Default: `true`.
    tool_search: Option<bool>,
    /// Offers the workspace as the server's root. Some servers then replace their allowed folders with it.
    roots: Option<bool>,
    /// Confines a `command` as the shell's commands are, and starts it in the workspace.
    sandbox: Option<bool>,
    /// How long a call may go without an answer or a report of progress. Default: 120,000.
    timeout_ms: Option<NonZeroU32>,
    /// How long after its start requests to the model wait for this server. Default: 5,000.
    wait_ms: Option<u32>,
    /// Leaves the server out.
    disabled: Option<bool>,
    // Other clients put these in the same file. None of them waives an approval here.
    #[ts(skip)]
    #[serde(rename = "description")]
    _description: Option<IgnoredAny>,
    #[ts(skip)]
    #[serde(rename = "autoApprove")]
    _auto_approve: Option<IgnoredAny>,
    #[ts(skip)]
    #[serde(rename = "alwaysAllow")]
    _always_allow: Option<IgnoredAny>,
    #[ts(skip)]
    #[serde(rename = "dev")]
    _dev: Option<IgnoredAny>,
    #[ts(skip)]
    #[serde(rename = "gallery")]
    _gallery: Option<IgnoredAny>,
    #[ts(skip)]
    #[serde(rename = "version")]
    _version: Option<IgnoredAny>,
}

/// `http` is streamable HTTP, and `sse` the transport that it replaced.
#[derive(Clone, Copy, PartialEq, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
#[ts(rename = "McpTransport")]
enum Kind {
    #[serde(alias = "STDIO", alias = "Stdio")]
    Stdio,
    #[serde(alias = "HTTP", alias = "Http", alias = "streamable-http", alias = "streamableHttp")]
    Http,
    #[serde(alias = "SSE", alias = "Sse")]
    Sse,
}

pub struct ResolvedServer {
    pub name: String,
    pub route: Route,
    pub timeout: Duration,
    pub wait: Duration,
    /// The workspace, if the server is offered it.
    pub root: Option<PathBuf>,
    /// Matches the tools to keep, if not all are.
    pub kept: Option<GlobSet>,
    pub is_searchable: bool,
}

pub enum Route {
    Stdio(Command),
    Http(Remote),
    Sse(Remote),
}

impl Route {
    pub fn oauth(&self) -> Option<&Arc<OAuth>> {
        match self {
            Self::Stdio(_) => None,
            Self::Http(remote) | Self::Sse(remote) => remote.credentials.oauth.as_ref(),
        }
    }

    /// What is held while the user signs in.
    pub fn sign_in(&self) -> Pause {
        self.oauth().map(|oauth| oauth.pause.clone()).unwrap_or_default()
    }
}

impl Servers {
    /// Expands `${NAME}` variables. It is for files only, since an options object may hold what a host's users typed.
    pub(super) fn fill_in(&mut self, variables: &Variables<'_>) -> Result<(), String> {
        let mut enabled = self.0.iter_mut().filter(|(_, server)| server.disabled != Some(true));
        enabled.try_for_each(|(name, it)| it.fill_in(variables).map_err(|why| format!("mcpServers.{name}: {why}")))
    }

    /// Gives each server that `auth` names that OAuth.
    pub(super) fn set_auth(&mut self, auth: BTreeMap<String, AuthConfig>) -> Result<(), String> {
        auth.into_iter().try_for_each(|(name, auth)| {
            self.0.get_mut(&name).ok_or_else(|| format!("auth: no server is named {name:?}."))?.auth = Some(auth);
            Ok(())
        })
    }

    /// Relative paths start at `base`.
    pub(super) fn resolve(self, env: &Env, base: &Path, shell: &Arc<Shell>) -> Result<Vec<ResolvedServer>, String> {
        if self.0.len() > MAX_SERVERS {
            return Err(format!("mcpServers: there are over {MAX_SERVERS}."));
        }
        let resolve = |(name, server): (String, ServerConfig)| {
            let in_server = |problem| format!("mcpServers.{name}: {problem}");
            Ok(ResolvedServer {
                timeout: Duration::from_millis(server.timeout_ms.map_or(DEFAULT_TIMEOUT_MS, NonZeroU32::get).into()),
                wait: Duration::from_millis(server.wait_ms.unwrap_or(DEFAULT_WAIT_MS).into()),
                root: (server.roots == Some(true)).then(|| shell.permissions.policy.cwd.clone()),
                kept: server.tools.as_deref().map(patterns).transpose().map_err(in_server)?,
                is_searchable: server.tool_search != Some(false),
                route: server.route(env, base, shell).map_err(in_server)?,
                name,
            })
        };
        self.0.into_iter().filter(|(_, server)| server.disabled != Some(true)).map(resolve).collect()
    }
}

fn patterns(patterns: &[String]) -> Result<GlobSet, String> {
    let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern.trim())).collect();
    globs.and_then(GlobSet::new).map_err(|error| format!("tools: {error}."))
}

/// This is written by hand to refuse duplicate names: in a map, the second server would silently replace the first.
impl<'de> Deserialize<'de> for Servers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Servers {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of servers by name")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, server)) = entries.next_entry::<String, _>()? {
            if self.0.insert(name.clone(), server).is_some() {
                return Err(de::Error::custom(format!("two servers are named {name:?}")));
            }
        }
        Ok(self)
    }
}

impl ServerConfig {
    fn fill_in(&mut self, variables: &Variables<'_>) -> Result<(), String> {
        let single = [&mut self.command, &mut self.cwd, &mut self.url, &mut self.env_file].into_iter();
        let client = self.auth.iter_mut().flat_map(|auth| [&mut auth.client_id, &mut auth.client_secret]);
        let single = single.chain(client).flatten();
        let single = single.chain(self.api_key.as_mut().and_then(Given::value_mut));
        let named = [self.env.as_mut(), self.headers.as_mut().and_then(Given::value_mut)]
            .into_iter()
            .flatten()
            .flat_map(BTreeMap::values_mut);
        for text in single.chain(self.args.iter_mut().flatten()).chain(named) {
            *text = variables.substitute(text)?;
        }
        Ok(())
    }

    fn route(self, env: &Env, base: &Path, shell: &Arc<Shell>) -> Result<Route, String> {
        let stray = |fields: &[(&str, bool)], kind: &str| match fields.iter().find(|(_, given)| *given) {
            Some((field, _)) => Err(format!("{field} doesn't go with a {kind}.")),
            None => Ok(()),
        };
        let from_file = self.env_file.map(|path| file::read_env(&base.join(env.expand(path)))).transpose()?;
        let (args, mut variables) = (self.args.unwrap_or_default(), from_file.unwrap_or_default());
        variables.extend(self.env.unwrap_or_default());
        let ((key, key_function), (headers, headers_function)) =
            (Given::split(self.api_key), Given::split(self.headers));
        let headers = headers.unwrap_or_default();
        match (self.command.filter(|command| !command.trim().is_empty()), self.url) {
            (Some(program), None) => {
                let remote = self.r#type.is_some_and(|kind| kind != Kind::Stdio);
                let has_headers = !headers.is_empty() || headers_function.is_some();
                let has_key = key.is_some() || key_function.is_some();
                stray(&[("this type", remote), ("headers", has_headers), ("apiKey", has_key)], "command")?;
                stray(&[("auth", self.auth.is_some())], "command")?;
                if let Some(name) = variables.keys().find(|name| name.is_empty() || name.contains('=')) {
                    return Err(format!("env: {name:?} is no variable's name."));
                }
                let shell = Some(shell.clone()).filter(|_| self.sandbox == Some(true));
                let usual = shell.as_ref().map_or(base, |shell| &shell.permissions.policy.cwd);
                let cwd: PathBuf = self.cwd.map_or_else(|| usual.into(), |cwd| base.join(env.expand(cwd)));
                let cwd = path::absolute(cwd).map_err(|error| format!("cwd: {error}."))?;
                Ok(Route::Stdio(Command::new(program.trim(), args, variables, cwd, env, shell)))
            }
            (None, Some(url)) => {
                let local = [("args", !args.is_empty()), ("env", !variables.is_empty()), ("cwd", self.cwd.is_some())];
                stray(&[("type stdio", self.r#type == Some(Kind::Stdio))], "url").and(stray(&local, "url"))?;
                stray(&[("sandbox", self.sandbox == Some(true))], "url")?;
                let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
                let url = url.ok_or("url must be an address that starts with http:// or https://.")?;
                let mut headers = header_map(&headers).map_err(|error| error.message)?;
                if let Some(key) = key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
                    add_key(&mut headers, BEARER, key)
                        .map_err(|_| "apiKey has a line break or a control character.")?;
                }
                if self.auth.is_some() && (key_function.is_some() || headers.contains_key(BEARER.0)) {
                    return Err("auth doesn't go with an apiKey or an Authorization header.".into());
                }
                self.auth.iter().try_for_each(|auth| auth.check(&url))?;
                let oauth = self.auth.map(|auth| Arc::new(OAuth::new(auth, url.clone(), env.clone())));
                let credentials = Credentials { headers, key_function, headers_function, oauth };
                let remote = Remote { url, credentials, env: env.clone() };
                Ok(if self.r#type == Some(Kind::Sse) { Route::Sse(remote) } else { Route::Http(remote) })
            }
            _ => Err("give either a command or a url.".into()),
        }
    }
}
