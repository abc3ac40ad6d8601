//! The git repository around a folder, found by reading files: running git would run whatever its config names.
//!
//! An agent can write a `.git` file, link or `commondir` in its workspace, so what these point to grants nothing
//! unless git's link back, kept on the far side, agrees.

pub mod config;
pub mod controls;
mod index;
mod packages;
pub mod probe;
mod view;

use std::path::{Path, PathBuf};

use self::config::{Config, excludes_named_by, global_excludes};
pub use self::view::View;
use super::{Ignores, real_path};
use crate::{env::Env, error::Result, sandbox::os};

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// The top of the working tree: the folder that holds `.git`.
    pub root: PathBuf,
    /// Where `HEAD` and the index are. It is `root/.git`, even if that is a file, unless a link back confirms another.
    pub git_dir: PathBuf,
    /// Where objects and refs are. It differs from `git_dir` only in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The nearest repository at or above `folder`, which must be a real path.
    pub fn enclosing(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    /// The repository whose working tree starts at `root`.
    pub fn at(root: &Path) -> Option<Self> {
        let entry = root.join(".git");
        let claimed = claimed_git_dir(root).ok()??;
        let back_link = pointer(&claimed, "gitdir", "").ok()?;
        let worktrees = claimed.parent().filter(|parent| parent.ends_with("worktrees"));
        let is_submodule = || {
            let config = Config::read(&claimed.join("config"));
            config.is_ok_and(|config| {
                config.values("core", "worktree").any(|path| real_path(&claimed.join(os::path_of(path))) == root)
            })
        };
        // A workspace may itself lie in a folder called `worktrees`, and then can forge the link back.
        let common = worktrees.and_then(Path::parent).filter(|common| common.join("HEAD").is_file());
        let (git_dir, common_dir) = match common {
            Some(common) if back_link.as_ref() == Some(&entry) => (claimed.clone(), common.to_owned()),
            _ if claimed != entry && is_submodule() => (claimed.clone(), claimed),
            _ => (entry.clone(), entry),
        };
        Some(Self { root: root.to_owned(), git_dir, common_dir })
    }

    /// The length of an object's id.
    pub fn hash_bytes(&self) -> Result<usize> {
        Ok(index::hash_kind(self)?.len_in_bytes())
    }

    /// Whether git ignores `folder`, which lies under `root`, or a folder above it.
    pub fn ignores(&self, folder: &Path, env: &Env) -> bool {
        self.excludes(env).down_to(&self.root, folder, &[".gitignore"]).1
    }

    /// What git ignores here besides what `.gitignore` files say.
    pub fn excludes(&self, env: &Env) -> Ignores {
        let files = self.excludes_file(env).into_iter().chain([self.common_dir.join("info/exclude")]);
        files.fold(Ignores::default(), |ignores, file| ignores.with_file(&self.root, &file))
    }

    /// The user's own list of what git ignores here. The repository's config may name another than the global one.
    fn excludes_file(&self, env: &Env) -> Option<PathBuf> {
        let named = excludes_named_by(&self.common_dir.join("config"), env).or_else(|| global_excludes(env));
        named.map(|file| self.root.join(file))
    }
}

/// The git folder that `root/.git` is or names.
pub fn claimed_git_dir(root: &Path) -> Result<Option<PathBuf>> {
    let entry = root.join(".git");
    let folder = match probe::found(&entry, entry.metadata())? {
        None => None,
        Some(found) if found.is_dir() => Some(real_path(&entry)),
        Some(_) => pointer(root, ".git", "gitdir:")?,
    };
    let Some(folder) = folder else { return Ok(None) };
    Ok(is_git_dir(&folder)?.then_some(folder))
}

/// Whether `folder` is a git folder. A guarded file is enough, so that moving `HEAD` away doesn't lift the guards.
pub fn is_git_dir(folder: &Path) -> Result<bool> {
    let has = |name| probe::is_file(&folder.join(name));
    Ok(has("HEAD")? || has("config")? || has("commondir")?)
}

/// The real path that the file `name` in `folder` gives after `prefix`.
pub fn pointer(folder: &Path, name: &str, prefix: &str) -> Result<Option<PathBuf>> {
    let content = probe::content(&folder.join(name))?;
    let path = content.strip_prefix(prefix.as_bytes()).map(<[u8]>::trim_ascii).filter(|path| !path.is_empty());
    Ok(path.map(|path| real_path(&folder.join(os::path_of(path)))))
}

#[cfg(test)]
pub mod tests {
    use std::process::Command;

    use super::*;

    /// Runs `script` in a scratch folder that is also the home folder, with a repository in `main`.
    pub fn scratch(script: &str) -> (tempfile::TempDir, PathBuf, Env) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap();
        let start = "git config --global user.name t; git config --global user.email t@example.com
            git init -q main; git -C main commit -q --allow-empty -m first";
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{start}\n{script}")]).current_dir(&path).env("HOME", &path);
        let output = shell.env_remove("XDG_CONFIG_HOME").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let env = Env::from_iter([("HOME", path.to_str().unwrap())]);
        (folder, path, env)
    }

    #[test]
    fn follows_only_pointers_that_git_links_back() {
        let (_keep, top, _) = scratch(
            "git -C main worktree add -q ../linked
            git init -q super; git -C super -c protocol.file.allow=always submodule -q add ../main lib
            mkdir file link; cp linked/.git file/.git; ln -s ../main/.git link/.git
            git init -q common; echo ../../main/.git > common/.git/commondir",
        );
        let dirs = |name: &str| Repository::enclosing(&top.join(name)).map(|found| (found.git_dir, found.common_dir));
        assert_eq!(dirs("linked/sub"), Some((top.join("main/.git/worktrees/linked"), top.join("main/.git"))));
        assert_eq!(dirs("super/lib").unwrap().1, top.join("super/.git/modules/lib"));
        for name in ["main", "file", "link", "common"] {
            assert_eq!(dirs(name), Some((top.join(name).join(".git"), top.join(name).join(".git"))));
        }
    }

    #[test]
    fn knows_what_git_ignores() {
        let (_keep, top, env) = scratch(
            "printf '\\357\\273\\277users/*\\r\\n!users/shared\\r\\n' > main/.gitignore; echo local > main/.git/info/exclude
            mkdir -p .config/git; echo everywhere > .config/git/ignore",
        );
        let repository = Repository::enclosing(&top.join("main")).unwrap();
        let ignores = |path: &str| repository.ignores(&top.join("main").join(path), &env);
        assert_eq!(["users/a", "users/a/b", "src/local", "everywhere"].map(ignores), [true; 4]);
        assert_eq!(["", "src", "users", "users/shared"].map(ignores), [false; 4]);
    }
}
