//! The git repository around a folder, found by reading files: running git would run whatever its config names.
//!
//! An agent can write a `.git` file, link or `commondir` in its workspace, so what these point to grants nothing
//! unless git's link back, kept on the far side, agrees. Guarding is the opposite case: there every pointer counts.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Ignores, real_path};
use crate::{env::Env, text::read_user_file};

/// What in a git folder runs code or says where such things are.
const GUARDED: [&str; 5] = ["hooks", "config", "config.worktree", "commondir", "gitdir"];

/// How deep submodules and config includes are followed. Git stops at the same depth of includes.
const MAX_NESTING: usize = 10;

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
        Self::all_above(folder).next()
    }

    /// The repositories at or above `folder`, nearest first.
    pub fn all_above(folder: &Path) -> impl Iterator<Item = Self> {
        folder.ancestors().filter_map(Self::at)
    }

    /// The repository whose working tree starts at `root`.
    pub fn at(root: &Path) -> Option<Self> {
        let entry = root.join(".git");
        let claimed = claimed_git_dir(root)?;
        let back_link = pointer(&claimed, "gitdir", "");
        let worktrees = claimed.parent().filter(|parent| parent.ends_with("worktrees"));
        let is_submodule = || {
            let config = Config::read(&claimed.join("config"));
            config.values("core", "worktree").any(|path| real_path(&claimed.join(path)) == root)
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

    /// Whether git ignores `folder`, which lies under `root`, or a folder above it.
    pub fn ignores(&self, folder: &Path, env: &Env) -> bool {
        self.excludes(env).down_to(&self.root, folder, &[".gitignore"]).1
    }

    /// What git ignores here besides what `.gitignore` files say.
    pub fn excludes(&self, env: &Env) -> Ignores {
        let files = global_excludes(env).into_iter().chain([self.common_dir.join("info/exclude")]);
        files.fold(Ignores::default(), |ignores, file| ignores.with_file(&self.root, &file))
    }

    /// The hooks and config of this repository, its submodules and its worktrees, and the files that say where those
    /// are. Some may not exist yet. Where one is a link, both the link and its target are listed.
    pub fn guards(&self, env: &Env) -> Vec<PathBuf> {
        let mut guards = Guards { root: &self.root, env, paths: Vec::new() };
        let entry = self.root.join(".git");
        if let Some(git_dir) = claimed_git_dir(&self.root) {
            if git_dir != entry {
                guards.paths.push(entry);
            }
            guards.git_dir(&git_dir, MAX_NESTING);
            if let Some(common) = pointer(&git_dir, "commondir", "") {
                guards.git_dir(&common, MAX_NESTING);
            }
        }
        guards.paths.sort();
        guards.paths.dedup();
        guards.paths
    }
}

struct Guards<'a> {
    root: &'a Path,
    env: &'a Env,
    paths: Vec<PathBuf>,
}

impl Guards<'_> {
    fn add(&mut self, path: &Path) {
        self.paths.extend(path.parent().zip(path.file_name()).map(|(parent, name)| real_path(parent).join(name)));
        self.paths.push(real_path(path));
    }

    fn git_dir(&mut self, folder: &Path, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        if !is_git_dir(folder) {
            // A submodule's name may have slashes.
            return subfolders(folder).for_each(|inner| self.git_dir(&inner, depth));
        }
        GUARDED.iter().for_each(|name| self.add(&folder.join(name)));
        self.hooks(&folder.join("hooks"));
        self.config(&folder.join("config"), MAX_NESTING);
        self.config(&folder.join("config.worktree"), MAX_NESTING);
        for inner in subfolders(&folder.join("modules")).chain(subfolders(&folder.join("worktrees"))) {
            self.git_dir(&inner, depth);
        }
    }

    /// A hook is often a link to a script in the working tree.
    fn hooks(&mut self, folder: &Path) {
        let links = entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        self.paths.extend(links.map(|link| real_path(&link.path())));
    }

    fn config(&mut self, file: &Path, depth: usize) {
        let (Some(depth), Some(folder)) = (depth.checked_sub(1), file.parent()) else { return };
        let config = Config::read(file);
        for hooks in config.values("core", "hookspath") {
            let hooks = real_path(&self.root.join(self.env.expand(hooks)));
            // `/dev/null` turns hooks off, and the top of the working tree can't be closed to writing.
            if !self.root.starts_with(&hooks) && !hooks.starts_with("/dev") {
                self.hooks(&hooks);
                self.paths.push(hooks);
            }
        }
        for included in config.values("include", "path").chain(config.values("includeif", "path")) {
            let included = real_path(&folder.join(self.env.expand(included)));
            if !self.paths.contains(&included) {
                self.paths.push(included.clone());
                self.config(&included, depth);
            }
        }
    }
}

/// The section, key and value of each line of a git config file. Subsections are left out.
struct Config(Vec<(String, String, String)>);

impl Config {
    fn read(file: &Path) -> Self {
        let mut section = String::new();
        let mut settings = Vec::new();
        for mut line in text(file).lines().map(str::trim) {
            if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
                section = header.split([' ', '.']).next().unwrap_or_default().to_lowercase();
                line = rest;
            }
            if let Some((key, value)) = line.split_once('=') {
                let value = match value.trim().strip_prefix('"') {
                    Some(quoted) => quoted.split('"').next(),
                    None => value.split(['#', ';']).next().map(str::trim),
                };
                settings.push((section.clone(), key.trim().to_lowercase(), value.unwrap_or_default().to_owned()));
            }
        }
        Self(settings)
    }

    fn values<'a>(&'a self, section: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
        let found = self.0.iter().filter(move |(s, k, value)| s == section && k == key && !value.is_empty());
        found.map(|(.., value)| value.as_str())
    }
}

/// The user's own list of what git ignores in every repository.
pub fn global_excludes(env: &Env) -> Option<PathBuf> {
    let files = user_config_files(env)?;
    let named = files
        .iter()
        .find_map(|file| Config::read(file).values("core", "excludesfile").last().map(|path| env.expand(path)));
    Some(named.unwrap_or_else(|| files[1].with_file_name("ignore")))
}

fn user_config_files(env: &Env) -> Option<[PathBuf; 2]> {
    let home = env.home()?;
    let folder = env.get("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    Some([home.join(".gitconfig"), folder.join("git/config")])
}

/// The files that git reads as the user's own config, with those that it includes. Some may not exist.
pub fn user_config(env: &Env) -> Vec<PathBuf> {
    let Some(files) = user_config_files(env) else { return Vec::new() };
    let mut found = Guards { root: Path::new("/"), env, paths: vec![files[1].with_file_name("attributes")] };
    files.iter().for_each(|file| found.config(file, MAX_NESTING));
    found.paths.into_iter().chain(files).chain(global_excludes(env)).collect()
}

/// The git folder that `root/.git` is or names.
fn claimed_git_dir(root: &Path) -> Option<PathBuf> {
    let entry = root.join(".git");
    let folder =
        if fs::metadata(&entry).ok()?.is_dir() { real_path(&entry) } else { pointer(root, ".git", "gitdir:")? };
    is_git_dir(&folder).then_some(folder)
}

/// Moving `HEAD` away for a while must not lift the guards, so a guarded file counts too.
fn is_git_dir(folder: &Path) -> bool {
    ["HEAD", "config", "commondir"].iter().any(|name| folder.join(name).is_file())
}

/// Whether `path`, by its name alone, is a `.git` or the hooks or config in one.
pub(super) fn is_git_control(path: &Path) -> bool {
    let mut inside = path.iter().skip_while(|name| !name.eq_ignore_ascii_case(".git")).peekable();
    inside.next().is_some()
        && (inside.peek().is_none() || inside.any(|name| GUARDED.iter().any(|guard| name.eq_ignore_ascii_case(guard))))
}

/// The real path that the file `name` in `folder` gives after `prefix`.
fn pointer(folder: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    let text = text(&folder.join(name));
    let path = text.strip_prefix(prefix).map(str::trim).filter(|path| !path.is_empty())?;
    Some(real_path(&folder.join(path)))
}

fn text(file: &Path) -> String {
    read_user_file(file).ok().flatten().unwrap_or_default()
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs `script` in a scratch folder that is also the home folder, with a repository in `main`.
    fn scratch(script: &str) -> (tempfile::TempDir, PathBuf, Env) {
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

    #[test]
    fn guards_hooks_config_and_what_leads_to_them() {
        let (_keep, top, env) = scratch(
            "cd main; git worktree add -q ../linked; git config core.hooksPath .husky; git config include.path ../shared
            ln -s ../../check.sh .git/hooks/pre-commit; touch check.sh",
        );
        let guards = |name: &str| Repository::enclosing(&top.join(name)).unwrap().guards(&env);
        for path in [".git/hooks", ".git/config", ".git/commondir", ".husky", "shared", "check.sh"] {
            assert!(guards("main").contains(&top.join("main").join(path)), "{path}");
        }
        assert!(!guards("main").contains(&top.join("main/.git")));
        for path in ["linked/.git", "main/.git/config", "main/.git/worktrees/linked/commondir"] {
            assert!(guards("linked").contains(&top.join(path)), "{path}");
        }
    }
}
