//! Git's config files, as far as they name other files.

use std::{
    collections::HashSet,
    fs::FileType,
    path::{Path, PathBuf},
};

use gix_config::{
    AsBStr,
    parse::{EventRef, Events},
    path::interpolate::{Context, home_for_user},
};
use parking_lot::Mutex;

use super::probe;
use crate::{env::Env, error::Result, sandbox::os, workspace::real_path};

/// As deep as git follows includes.
const MAX_INCLUDES: usize = 10;

/// The most files that are searched for one setting.
const MAX_CONFIG_FILES: usize = 64;

/// The hooks for which Husky runs a script of the same name.
const HUSKY_HOOKS: &str = "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-merge post-rewrite \
    pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase prepare-commit-msg";

/// How many malformed lines of one file are passed over. Each costs another parse.
const MAX_MALFORMED_LINES: usize = 16;

/// The section, key and value of each setting in a git config file. Of the sections that have a subsection, only
/// `includeIf` is kept.
pub struct Config(Vec<(String, String, Vec<u8>)>);

impl Config {
    pub fn read(file: &Path) -> Result<Self> {
        probe::content(file).map(Self::parse)
    }

    /// Git stops at a malformed line. The other lines still count here, because they will once it is mended.
    fn parse(mut text: Vec<u8>) -> Self {
        for _ in 0..=MAX_MALFORMED_LINES {
            let malformed = match Events::from_bytes(&text, None) {
                Ok(events) => return Self::from_events(&events),
                Err(error) => error.line_number(),
            };
            let lines = text.split_inclusive(|&byte| byte == b'\n').zip(1..);
            text = lines.filter(|(_, number)| *number != malformed).flat_map(|(line, _)| line).copied().collect();
        }
        Self(Vec::new())
    }

    fn from_events(events: &Events) -> Self {
        let (mut section, mut key, mut value, mut settings) = (None, String::new(), Vec::new(), Vec::new());
        for event in events.iter() {
            match event {
                EventRef::SectionHeader { name, subsection_name, .. } => {
                    let name = name.to_string().to_lowercase();
                    section = (subsection_name.is_none() || name == "includeif").then_some(name);
                }
                EventRef::SectionValueName(name) => key = name.to_string().to_lowercase(),
                EventRef::ValueNotDone(part) => value.extend_from_slice(part),
                EventRef::Value(part) | EventRef::ValueDone(part) => {
                    value.extend_from_slice(part);
                    let whole = gix_config::value::normalize(value.as_slice()).to_vec();
                    settings.extend(section.clone().map(|section| (section, key.clone(), whole)));
                    value.clear();
                }
                _ => {}
            }
        }
        Self(settings)
    }

    pub fn values<'a>(&'a self, section: &'a str, key: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let found = self.0.iter().filter(move |(s, k, value)| s == section && k == key && !value.is_empty());
        found.map(|(.., value)| value.as_slice())
    }

    /// The values as paths, with `~` and `~user` expanded.
    fn paths<'a>(&'a self, section: &'a str, key: &'a str, env: &'a Env) -> impl Iterator<Item = PathBuf> {
        self.values(section, key).map(|value| expand(value, env))
    }
}

fn expand(value: &[u8], env: &Env) -> PathBuf {
    let (path, home) = (gix_config::Path::from(value.as_bstr()), env.home());
    let context = Context { git_install_dir: None, home_dir: home.as_deref(), home_for_user: Some(home_of) };
    path.interpolate(context).unwrap_or_else(|_| os::path_of(value).into())
}

/// The library looks a user up with `getpwnam`, which two threads must not call at once.
fn home_of(user: &str) -> Option<PathBuf> {
    static LOOKUP: Mutex<()> = Mutex::new(());
    let _turn = LOOKUP.lock();
    home_for_user(user)
}

/// What the config `files` make git read or run in the working tree at `root`: included files, folders of hooks, and
/// the scripts behind those. The paths are as they are named, and some may not exist.
pub fn named_by(files: impl IntoIterator<Item = PathBuf>, root: &Path, env: &Env) -> Result<Vec<PathBuf>> {
    let (mut named, mut seen, mut files) = (Vec::new(), HashSet::new(), Vec::from_iter(files));
    for _ in 0..=MAX_INCLUDES {
        for file in std::mem::take(&mut files) {
            let config = Config::read(&file)?;
            for hooks in config.paths("core", "hookspath", env).map(|hooks| root.join(hooks)) {
                for place in husky_scripts(&hooks).into_iter().chain([hooks]) {
                    // `/dev/null` turns hooks off, and the top of the working tree can't be closed to writing.
                    let real = real_path(&place);
                    if !root.starts_with(&real) && !real.starts_with("/dev") {
                        named.extend(linked_hooks(&place)?.into_iter().chain([place]));
                    }
                }
            }
            let included = config.paths("include", "path", env).chain(config.paths("includeif", "path", env));
            for included in included.map(|path| file.parent().unwrap_or(root).join(path)) {
                files.extend(seen.insert(real_path(&included)).then(|| included.clone()));
                named.push(included);
            }
        }
    }
    Ok(named)
}

/// Husky points git at a folder called `_`, whose hooks run the scripts beside that folder. Those lie in `.husky`,
/// unless the project has chosen a folder that may hold other things too.
fn husky_scripts(hooks: &Path) -> Vec<PathBuf> {
    match hooks.parent().filter(|_| hooks.ends_with("_")) {
        Some(folder) if folder.ends_with(".husky") => vec![folder.to_owned()],
        Some(folder) => HUSKY_HOOKS.split_whitespace().map(|name| folder.join(name)).collect(),
        None => Vec::new(),
    }
}

/// A hook is often a link to a script in the working tree.
pub fn linked_hooks(folder: &Path) -> Result<Vec<PathBuf>> {
    probe::entries(folder, FileType::is_symlink)
}

/// The config files that apply to every repository when the user runs git.
pub fn shared_files(env: &Env) -> impl Iterator<Item = PathBuf> {
    let moved = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].map(|name| env.get(name).map(PathBuf::from));
    let moved = moved.into_iter().flatten().filter(|file| file.is_absolute());
    user_files(env).into_iter().flatten().chain(moved).chain(["/etc/gitconfig".into()])
}

/// The user's own two config files. The first overrides the second.
fn user_files(env: &Env) -> Option<[PathBuf; 2]> {
    let home = env.home()?;
    let folder = env.get("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    Some([home.join(".gitconfig"), folder.join("git/config")])
}

/// The user's own list of what git ignores in every repository.
pub fn global_excludes(env: &Env) -> Option<PathBuf> {
    let files = user_files(env)?;
    let named = files.iter().find_map(|file| excludes_named_by(file, env));
    Some(named.unwrap_or_else(|| files[1].with_file_name("ignore")))
}

/// The last `core.excludesFile` in the config `file` and in those that it always includes.
pub fn excludes_named_by(file: &Path, env: &Env) -> Option<PathBuf> {
    fn search(file: &Path, env: &Env, seen: &mut HashSet<PathBuf>) -> Option<PathBuf> {
        (seen.len() < MAX_CONFIG_FILES && seen.insert(file.to_owned())).then_some(())?;
        Config::read(file).ok()?.0.iter().rev().find_map(|(section, key, value)| match (&**section, &**key) {
            ("core", "excludesfile") => Some(expand(value, env)),
            ("include", "path") => search(&file.parent()?.join(expand(value, env)), env, seen),
            _ => None,
        })
    }
    search(file, env, &mut HashSet::new())
}

/// All that git reads as the user's own config. Some of it may not exist.
pub fn user_config(env: &Env) -> Vec<PathBuf> {
    let Some(files) = user_files(env) else { return Vec::new() };
    let (named, attributes) = (named_by(files.clone(), Path::new("/"), env), files[1].with_file_name("attributes"));
    // An empty setting names no file.
    let excludes = global_excludes(env).filter(|file| file.is_absolute());
    named.into_iter().flatten().chain(files).chain([attributes]).chain(excludes).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    fn hooks_paths(text: &[u8]) -> Vec<Vec<u8>> {
        Config::parse(text.to_vec()).values("core", "hookspath").map(Vec::from).collect()
    }

    #[test]
    fn a_malformed_line_hides_no_other() {
        assert_eq!(hooks_paths(b"[core]\nhooksPath = a\n= ?\n[oops\n[core]\nhooksPath = b\n"), [b"a", b"b"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn reads_a_value_as_git_does(
            start in prop::sample::select(vec!["[core]\n\t", "\u{feff}[CORE]\r\n", "[core] ", "[a \"]\"]\n[core]\n"]),
            parts in prop::collection::vec(
                prop::sample::select(vec!["a", "é", " ", "\"b c\"", "\"#\"", "\"\"", "\\\n", "\\\r\n", "\\\"", "\\\\", "\\t", ";", "="]),
                0..7,
            ),
        ) {
            let text = format!("{start}hooksPath = {}\n", parts.concat());
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &text).unwrap();
            let git = Command::new("git").args(["config", "-z", "-f"]).arg(file.path()).arg("core.hooksPath").output().unwrap();
            if let Some(value) = git.stdout.strip_suffix(b"\0").filter(|value| !value.is_empty()) {
                prop_assert_eq!(hooks_paths(text.as_bytes()), [value], "{:?}", text);
            }
        }
    }
}
