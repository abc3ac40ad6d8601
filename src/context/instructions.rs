//! The project's standing instructions: `AGENTS.md` and its kin, from the root down to the workspace.

use std::path::{Path, PathBuf};

use crate::{error::Result, permission::Policy, text::read_user_file};

/// In each folder, the first of these that has any text is loaded.
const STEMS: [&str; 3] = ["AGENTS.override", "AGENTS", "CLAUDE"];

pub struct Instructions {
    pub path: PathBuf,
    pub text: String,
}

pub fn discover(policy: &Policy) -> Result<Vec<Instructions>> {
    let mut found = Vec::new();
    for folder in policy.cwd.ancestors() {
        for path in STEMS.iter().flat_map(|stem| spellings(stem)).map(|name| folder.join(name)) {
            if !may_load(&path, policy) {
                continue;
            }
            let text = read_user_file(&path)?.unwrap_or_default();
            if !text.trim().is_empty() {
                found.push(Instructions { path, text: text.trim().replace("\r\n", "\n") });
                break;
            }
        }
    }
    found.reverse();
    Ok(found)
}

impl Instructions {
    pub fn section(&self) -> String {
        format!("Instructions from {}:\n{}", self.path.display(), self.text)
    }
}

/// The name in the letter cases that people use. Listing each folder up to the root would cost far more.
fn spellings(stem: &str) -> [String; 4] {
    let lower = stem.to_lowercase();
    [format!("{stem}.md"), format!("{lower}.md"), format!("{}{}.md", &stem[..1], &lower[1..]), format!("{stem}.MD")]
}

/// A repository can bring a link to any file on the machine, and what is loaded here goes to the provider.
fn may_load(path: &Path, policy: &Policy) -> bool {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_symlink() => path.canonicalize().is_ok_and(|target| {
            let is_kin = |stem: &&str| target == path.with_file_name(format!("{stem}.md"));
            target.is_file() && (STEMS.iter().any(is_kin) || target.starts_with(&policy.cwd))
        }),
        Ok(metadata) => metadata.is_file(),
        Err(_) => false,
    }
}
