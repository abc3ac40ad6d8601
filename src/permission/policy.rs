//! The places that matter to one session. The file tools and the shell's sandbox both work from this.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::RwLock;
use serde::Deserialize;
use ts_rs::TS;

use super::Repository;
use crate::{
    env::Env,
    error::{Error, Result},
};

/// Well-known credential stores, under the home folder.
const CREDENTIAL_STORES: &[&str] = &[
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".config/gcloud",
    ".config/op",
    ".docker",
    ".kube",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    ".password-store",
    ".local/share/keyrings",
    ".cache/huggingface/token",
    ".claude/.credentials.json",
    ".codex/auth.json",
    "Library/Keychains",
];

/// Variables that move a credential store, and the store's place under what they name.
const MOVED_STORES: &[(&str, &[&str])] = &[
    ("AWS_SHARED_CREDENTIALS_FILE", &[""]),
    ("AZURE_CONFIG_DIR", &[""]),
    ("CLOUDSDK_CONFIG", &[""]),
    ("DOCKER_CONFIG", &[""]),
    ("GH_CONFIG_DIR", &[""]),
    ("GNUPGHOME", &[""]),
    ("GOOGLE_APPLICATION_CREDENTIALS", &[""]),
    ("KUBECONFIG", &[""]),
    ("NETRC", &[""]),
    ("CARGO_HOME", &["credentials", "credentials.toml"]),
    ("XDG_CONFIG_HOME", &["git/credentials", "gh", "glab-cli", "gcloud", "op"]),
];

/// Widens or narrows what the restricted presets allow. Relative paths start at the workspace.
#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SandboxOptions {
    /// More folders to read and, in `workspace-write`, to write.
    #[ts(as = "Option<_>", optional)]
    pub writable_roots: Vec<PathBuf>,
    /// More folders to read.
    #[ts(as = "Option<_>", optional)]
    pub readable_roots: Vec<PathBuf>,
    /// Files and folders to hide. Patterns are refused.
    #[ts(as = "Option<_>", optional)]
    pub deny_read: Vec<PathBuf>,
    /// Lets commands use the network.
    #[ts(as = "Option<_>", optional)]
    pub network: bool,
    /// More variables for commands.
    #[ts(type = "Record<string, string>", optional)]
    pub env: BTreeMap<String, String>,
}

/// Every path in here is absolute and has its links resolved.
#[derive(Clone)]
pub struct Policy {
    pub cwd: PathBuf,
    pub env: Env,
    /// Whether reads are kept to the workspace.
    pub jail: bool,
    pub sandbox: SandboxOptions,
    /// Loop's own storage: the agent folder, the session folder and the like. They may not exist yet.
    pub storage: Vec<PathBuf>,
    /// The variables that hold the keys of the providers used so far, which no command sees.
    pub(super) key_variables: Arc<RwLock<BTreeSet<String>>>,
    /// The Node binary that runs the host.
    pub node: Option<PathBuf>,
    pub(super) granted: Arc<RwLock<Vec<PathBuf>>>,
    /// `storage` before its links were resolved.
    pub(super) storage_as_named: Vec<PathBuf>,
    /// The part of `storage` where no folder may be made.
    pub(super) storage_files: Vec<PathBuf>,
    secrets: OnceLock<Vec<PathBuf>>,
}

impl Policy {
    /// `cwd` must be canonical.
    pub fn new(cwd: PathBuf, env: Env, mut sandbox: SandboxOptions) -> Self {
        let paths = [&mut sandbox.writable_roots, &mut sandbox.readable_roots, &mut sandbox.deny_read];
        for path in paths.into_iter().flatten() {
            *path = real_path(&cwd.join(env.expand(&path)));
        }
        let (storage, key_variables, granted, storage_as_named, storage_files, secrets) = Default::default();
        Self {
            cwd,
            env,
            jail: true,
            sandbox,
            storage,
            key_variables,
            node: None,
            granted,
            storage_as_named,
            storage_files,
            secrets,
        }
    }

    /// A pattern would be taken for a name, and so hide nothing.
    pub fn check_denials(&self) -> Result<()> {
        let is_pattern = |path: &&PathBuf| path.as_os_str().as_encoded_bytes().contains(&b'*') && !path.exists();
        let Some(pattern) = self.sandbox.deny_read.iter().find(is_pattern) else { return Ok(()) };
        Err(Error::invalid(format!(
            "Invalid sandbox.denyRead: {} is a pattern. Name each file or folder.",
            pattern.display()
        )))
    }

    /// This policy with the canonical `cwd` as its workspace. A grant to either is a grant to both.
    pub fn moved_to(&self, cwd: PathBuf) -> Self {
        Self { cwd, ..self.clone() }
    }

    /// Adds a file or folder to Loop's storage.
    pub fn protect(&mut self, path: &Path) {
        let named = self.cwd.join(path);
        self.storage.push(real_path(&named));
        self.storage_as_named.push(named);
    }

    /// Adds a file that comes and goes, such as a database's journal, to Loop's storage.
    pub fn protect_file(&mut self, path: &Path) {
        self.protect(path);
        self.storage_files.extend(self.storage.last().cloned());
    }

    /// Makes a skill's folder or a command's spilled output readable, even inside Loop's storage.
    pub fn grant_read(&self, path: &Path) {
        let path = real_path(path);
        let mut granted = self.granted.write();
        if !granted.contains(&path) {
            granted.push(path);
        }
    }

    /// Keeps these variables from all later commands.
    pub fn hide_keys(&self, variables: Vec<String>) {
        self.key_variables.write().extend(variables);
    }

    pub fn granted(&self) -> Vec<PathBuf> {
        self.granted.read().clone()
    }

    /// What no tool may read in a restricted preset, besides `storage`.
    pub(super) fn secret_paths(&self) -> &[PathBuf] {
        self.secrets.get_or_init(|| {
            // An `env` option with another HOME doesn't make the account's own stores any less secret.
            let mut homes: Vec<_> = self.env.home().into_iter().chain(dirs::home_dir()).collect();
            homes.dedup();
            let moved = MOVED_STORES.iter().flat_map(|&(variable, stores)| {
                self.env.get(variable).into_iter().flat_map(std::env::split_paths).map(move |base| (base, stores))
            });
            let mut secrets = self.sandbox.deny_read.clone();
            for (base, stores) in homes.into_iter().map(|home| (home, CREDENTIAL_STORES)).chain(moved) {
                // `/dev/null` is how such a variable says "none".
                if base.is_absolute() && !base.starts_with("/dev/null") {
                    let base = real_path(&base);
                    secrets.extend(stores.iter().map(|store| resolve(base.clone(), Path::new(store))));
                }
            }
            secrets
        })
    }

    /// The hooks and config of the repositories that the workspace and the writable roots lie in, and whatever
    /// redirects to them, as they are now. Some may not exist yet.
    pub fn repository_guards(&self) -> Vec<PathBuf> {
        let repositories = self.write_roots().flat_map(|root| Repository::all_above(root));
        let mut guards: Vec<_> = repositories.flat_map(|repository| repository.guards(&self.env)).collect();
        guards.sort();
        guards.dedup();
        guards
    }
}

/// Where the absolute `path` leads, whether or not anything is there: the result has no link, `.` or `..` in it.
/// Only a loop of links is left as it is.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| resolve(PathBuf::new(), path))
}

/// Where `path` leads from the real folder `start`.
fn resolve(mut start: PathBuf, path: &Path) -> PathBuf {
    follow(&mut start, path, &mut { MAX_LINKS });
    start
}

/// As many links as Linux follows in one path.
const MAX_LINKS: u32 = 40;

fn follow(real: &mut PathBuf, path: &Path, links: &mut u32) {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            Component::RootDir | Component::Prefix(_) => real.push(component),
            Component::Normal(name) => {
                real.push(name);
                if let (Ok(target), 1..) = (real.read_link(), *links) {
                    *links -= 1;
                    real.pop();
                    follow(real, &target, links);
                }
            }
        }
    }
}
