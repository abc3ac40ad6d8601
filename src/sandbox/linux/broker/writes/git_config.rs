//! Judges a new version of a repository's config. It may differ from the old one only in settings that run nothing.
//!
//! The keeper may not allocate, so no library parses the file. This reader understands only the plain lines that git
//! itself writes. Every other line must stay as it is, in the same order and under the same section header.

/// The settings that neither name a program nor lead git to another file. Any value is harmless.
const HARMLESS: &[(&str, &str)] = &[
    ("advice", "*"),
    ("branch", "autosetupmerge autosetuprebase sort"),
    ("checkout", "defaultremote"),
    ("color", "*"),
    ("commit", "cleanup gpgsign verbose"),
    (
        "core",
        "autocrlf bare eol filemode ignorecase logallrefupdates longpaths precomposeunicode quotepath \
         repositoryformatversion safecrlf sparsecheckout sparsecheckoutcone symlinks whitespace",
    ),
    ("diff", "algorithm renames"),
    ("extensions", "objectformat refstorage worktreeconfig"),
    ("fetch", "prune prunetags"),
    ("gc", "auto autodetach"),
    ("index", "sparse"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("maintenance", "auto"),
    ("merge", "conflictstyle ff"),
    ("pull", "ff rebase"),
    ("push", "autosetupremote default followtags"),
    ("rebase", "autosquash autostash updaterefs"),
    ("rerere", "autoupdate enabled"),
    ("tag", "gpgsign sort"),
    ("user", "email name"),
];

/// The same, in sections with a name such as `[branch "main"]`. Editors add the last few to each branch.
const HARMLESS_IN_NAMED: &[(&str, &str)] = &[
    ("branch", "description merge rebase gh-merge-base github-pr-base-branch github-pr-owner-number vscode-merge-base"),
    ("remote", "fetch gh-resolved mirror partialclonefilter promisor prune tagopt"),
    ("submodule", "active"),
];

/// The harmless keys that only a new repository may set. They decide in which folder git looks for a relative
/// `core.hooksPath`, how the index is read, and whether a push deletes the remote's branches.
const KIND: [&str; 3] = ["bare", "objectformat", "mirror"];

const URL_SCHEMES: [&str; 4] = ["https://", "http://", "ssh://", "git://"];

/// Whether `new` differs from `old` only in harmless settings. A push to a local folder runs that folder's hooks, so
/// `is_safe_folder` says whether one may be a remote.
pub fn is_harmless_change(old: &[u8], new: &[u8], is_safe_folder: &dyn Fn(&str) -> bool) -> bool {
    other_lines(old, is_safe_folder).eq(other_lines(new, is_safe_folder)) && keeps_remotes(old, new)
}

/// Whether each remote of `old` is one of `new`. Without it, the user's `git push origin` would go to a folder of that name.
fn keeps_remotes(old: &[u8], new: &[u8]) -> bool {
    let headers = lines(old).filter_map(|line| header(str::from_utf8(line.trim_ascii()).ok()?));
    let mut remotes = headers.filter(|it| it.name == "remote").filter_map(|it| it.subsection);
    remotes.all(|name| is_remote(new, name) || !is_remote(old, name))
}

pub fn has_remote(config: &[u8]) -> bool {
    lines(config).any(|line| line.trim_ascii().starts_with(b"[remote "))
}

/// Whether a repository stays of its kind. If it has a mirror, no URL may change, because a push would delete the
/// branches of whatever the mirror's URL then names.
pub fn keeps_kind(old: &[u8], new: &[u8]) -> bool {
    keeps(&KIND, old, new) && (settings(&["mirror"], old).next().is_none() || keeps_push_targets(old, new))
}

/// Whether each remote keeps its URLs, and whether it is a mirror.
pub fn keeps_push_targets(old: &[u8], new: &[u8]) -> bool {
    keeps(&["mirror", "url", "pushurl"], old, new)
}

fn keeps(keys: &[&str], old: &[u8], new: &[u8]) -> bool {
    settings(keys, old).eq(settings(keys, new))
}

/// The lines that set one of `keys`, each with its section's header.
fn settings<'a>(keys: &[&str], config: &'a [u8]) -> impl Iterator<Item = (Option<&'a [u8]>, &'a [u8])> {
    let sets = |line: &[u8], key: &str| line.get(..key.len()).is_some_and(|it| it.eq_ignore_ascii_case(key.as_bytes()));
    let mut section = None;
    lines(config).map(<[u8]>::trim_ascii).filter_map(move |line| {
        if line.starts_with(b"[") {
            section = Some(line);
        }
        keys.iter().any(|key| sets(line, key)).then_some((section, line))
    })
}

#[derive(Clone, Copy, PartialEq)]
struct Section<'a> {
    name: &'a str,
    subsection: Option<&'a str>,
}

/// The lines that are not known to be harmless, each with its section if that is certain.
fn other_lines<'a>(
    text: &'a [u8],
    is_safe_folder: &'a dyn Fn(&str) -> bool,
) -> impl Iterator<Item = (Option<Section<'a>>, &'a [u8])> {
    let (mut section, mut is_continued) = (None, false);
    lines(text).filter_map(move |line| {
        let plain = str::from_utf8(line).ok().filter(|it| !it.contains(|c: char| c.is_control() && c != '\t'));
        let plain = plain.map(|line| line.trim_matches([' ', '\t'])).filter(|_| !is_continued);
        let continues = line.ends_with(b"\\");
        match plain {
            Some(line) if line.is_empty() || line.starts_with(['#', ';']) => return None,
            Some(line) if header(line).is_some() => {
                section = header(line);
                return None;
            }
            Some(line) if !continues && section.is_some_and(|it| is_harmless(it, line, text, is_safe_folder)) => {
                return None;
            }
            _ => {}
        }
        let found = (section, line);
        // Git may read this line as the start of another section.
        if plain.is_none_or(|line| !line.starts_with(|first: char| first.is_ascii_alphabetic())) {
            section = None;
        }
        is_continued = continues;
        Some(found)
    })
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line))
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Reads `[name]` or `[name "subsection"]`.
fn header(line: &str) -> Option<Section<'_>> {
    let inner = line.strip_prefix('[')?.strip_suffix(']')?;
    let (name, subsection) = match inner.split_once(" \"") {
        Some((name, rest)) => (name, Some(rest.strip_suffix('"').filter(|it| !it.contains(['"', '\\']))?)),
        None => (inner, None),
    };
    is_word(name).then_some(Section { name, subsection })
}

fn is_harmless(section: Section<'_>, line: &str, config: &[u8], is_safe_folder: &dyn Fn(&str) -> bool) -> bool {
    let Some((key, value)) = line.split_once('=') else { return false };
    let (key, value) = (key.trim_matches([' ', '\t']), value.trim_matches([' ', '\t']));
    let is_among = |name: &str, keys: &str| {
        section.name.eq_ignore_ascii_case(name)
            && is_word(key)
            && keys.split_ascii_whitespace().any(|known| known == "*" || known.eq_ignore_ascii_case(key))
    };
    let is_named = section.subsection.is_some();
    let names_remote =
        if is_named { is_among("branch", "remote pushremote") } else { is_among("remote", "pushdefault") };
    if is_named && (is_among("remote", "url pushurl") || is_among("submodule", "url")) {
        is_safe_url(value, is_safe_folder)
    } else if names_remote {
        // Git takes any other name for a URL.
        value == "." || (is_plain(value) && is_remote(config, value)) || is_safe_url(value, is_safe_folder)
    } else {
        if is_named { HARMLESS_IN_NAMED } else { HARMLESS }.iter().any(|(name, keys)| is_among(name, keys))
    }
}

/// Whether `config` gives the remote `name` a URL. Git ignores a remote whose name starts with a slash.
fn is_remote(config: &[u8], name: &str) -> bool {
    let mut is_inside = false;
    !name.starts_with('/')
        && lines(config).any(|line| {
            let line = line.trim_ascii();
            let text = str::from_utf8(line).unwrap_or_default();
            if line.starts_with(b"[") {
                is_inside = header(text).is_some_and(|it| it.name == "remote" && it.subsection == Some(name));
            }
            is_inside && text.split_once('=').is_some_and(|(key, _)| key.trim_ascii().eq_ignore_ascii_case("url"))
        })
}

/// Whether git reads `value` as it stands, with no quote, escape or comment.
fn is_plain(value: &str) -> bool {
    value.chars().all(|it| it.is_alphanumeric() || "-._~:/@+%=,".contains(it))
}

/// Whether `url` makes git use a transport of its own. Other forms, such as `ext::`, name a program.
fn is_safe_url(url: &str, is_safe_folder: &dyn Fn(&str) -> bool) -> bool {
    // ssh would take a host or a user that starts with a dash for an option, and may pass either to a shell.
    let is_host = |host: &str| {
        let is_name = |name: &str| name.starts_with(|first: char| first.is_ascii_alphanumeric());
        !host.contains('%') && host.split('@').all(is_name)
    };
    let after_scheme = URL_SCHEMES.iter().find_map(|scheme| url.strip_prefix(scheme));
    // A folder's name may have spaces and the like. Git takes these for a quote, an escape, a comment or a host.
    let is_folder = |path: &str| !path.contains(['"', '\\', '\t', ';', '#', '[']) && is_safe_folder(path);
    match (after_scheme, url.split_once(':')) {
        (None, None) => (url.starts_with('/') || url.starts_with("../")) && is_folder(url),
        (None, Some(("file", path))) => {
            path.strip_prefix("//").is_some_and(|it| it.starts_with('/') && !it.contains('%') && is_folder(it))
        }
        _ if !is_plain(url) => false,
        (Some(rest), _) => rest.split('/').next().is_some_and(is_host),
        (None, Some((host, path))) => {
            is_host(host) && !host.contains('/') && !path.starts_with([':', '-']) && !path.starts_with("//")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    const OLD: &str = "[core]\n\tbare = false\n\thooksPath = .husky\n[remote \"origin\"]\n\turl = /elsewhere\n";

    fn allows(old: &str, new: &str) -> bool {
        is_harmless_change(old.as_bytes(), new.as_bytes(), &|folder| folder == "/safe")
    }

    #[test]
    fn allows_tracking_remotes_and_identity() {
        for added in [
            "[branch \"a/b\"]\n\tremote = origin\n\tmerge = refs/heads/a/b\n",
            "[remote \"up\"]\n\turl = git@example.com:a/b.git\n\tfetch = +refs/heads/*:refs/remotes/up/*\n",
            "[remote \"up\"]\r\n\turl = https://example.com:8443/a.git\r\n\tpushurl = /safe\r\n",
            "[User]\n\tName = \"Zoë; B\"\n",
        ] {
            assert!(allows(OLD, &format!("{OLD}{added}")), "{added}");
            assert_eq!(allows(&format!("{OLD}{added}"), OLD), !added.starts_with("[remote"), "{added}");
        }
    }

    #[test]
    fn refuses_what_runs_a_program_or_leads_elsewhere() {
        let urls = ["ext::sh", "x::y", "x://y", "ssh://-oProxyCommand=x/a", "a@-b:c", "-a:b", "/tmp/x", "x", "./a:b"];
        let urls = urls.map(|url| format!("[remote \"a\"]\nurl = {url}\n"));
        let others = [
            "[core]\nfsmonitor = x\n",
            "[core]\nworktree = /\n",
            "[include]\npath = x\n",
            "[alias]\nst = !x\n",
            "[user] [core] pager = x\n",
            "[user]\nname = a\rb\n",
            "\tuploadpack = x\n",
            "[branch \"a\"]\nremote = folder\n",
            "[remote \"folder\"]\nprune = true\n[branch \"a\"]\nremote = folder\n",
            "[remote \"/folder\"]\nurl = https://example.com/a\n[branch \"a\"]\nremote = /folder\n",
            "[submodule \"a\"]\nupdate = !x\n",
        ];
        for added in urls.iter().map(String::as_str).chain(others) {
            assert!(!allows(OLD, &format!("{OLD}{added}")), "{added}");
        }
        assert!(!allows(OLD, &OLD.replace("\thooksPath = .husky\n", "")));
        assert!(!allows(OLD, &OLD.replace("false\n", "false\\\n")));
        assert!(!allows(OLD, &OLD.replace("false\n", "false\n[user]\n")));
    }

    /// What git reads in `text` besides the harmless settings that the test below can make.
    fn active_settings(text: &str) -> Option<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let git = Command::new("git").args(["config", "-z", "-l", "-f"]).arg(file.path()).output().unwrap();
        let settings = String::from_utf8(git.stdout).unwrap();
        let is_active =
            |setting: &&str| !["user.name\n", "core.bare\n", "color."].iter().any(|it| setting.starts_with(it));
        git.status.success().then(|| settings.split('\0').filter(is_active).map(String::from).collect())
    }

    const LINES: &[&str] = &[
        "[core]",
        "[user]",
        "[color]",
        "[alias]",
        "[user] [alias]",
        "[core] pager = a",
        "name = a",
        "name = a\\",
        "name = a\\\\",
        "name = a\\\r",
        "name = a # \\",
        "bare = false",
        "pager = a",
        "pager = a\\",
        "# \\",
        "",
        "\r[alias]",
    ];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_allowed_change_leaves_what_git_runs_as_it_was(
            mut lines in prop::collection::vec(prop::sample::select(LINES), 1..7),
            added in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(LINES)), 1..3),
        ) {
            let text = |lines: &[&str]| format!("[user]\n{}\n", lines.join("\n"));
            let old = text(&lines);
            added.iter().for_each(|(at, line)| lines.insert(at.index(lines.len() + 1), line));
            let new = text(&lines);
            if allows(&old, &new) && let (Some(before), Some(after)) = (active_settings(&old), active_settings(&new)) {
                prop_assert_eq!(before, after, "{:?} to {:?}", old, new);
            }
        }
    }
}
