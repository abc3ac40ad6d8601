//! Globs over paths. As in `.gitignore`, one without a slash matches a file's name at any depth.

use std::path::Path;

use globset::{GlobBuilder, GlobSet};

use crate::error::{Error, Result};

/// Patterns are compiled by recursion, which a long one could take too deep.
const MAX_BYTES: usize = 4096;
const MAX_BRACES: usize = 64;

pub struct Pattern {
    globs: GlobSet,
    negated: bool,
    /// The depth of the deepest folder that could hold a match.
    depth: usize,
}

impl Pattern {
    /// A leading `!` selects what the rest doesn't match.
    pub fn new(text: &str) -> Result<Self> {
        let invalid = |why: &str| Error::tool(format!("Invalid glob: {why}."));
        if text.len() > MAX_BYTES || text.matches('{').count() > MAX_BRACES {
            return Err(invalid(&format!("it may have at most {MAX_BYTES} bytes and {MAX_BRACES} pairs of braces")));
        }
        let (negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        if text.split('/').any(|part| part == "..") {
            return Err(invalid("`..` can't be matched. Give the folder as path"));
        }
        let text = text.trim_end_matches('/');
        let full = match text.contains('/') {
            true => text.trim_start_matches("./").trim_start_matches('/').to_owned(),
            false => format!("**/{text}"),
        };
        let depth = if negated || full.contains("**") { usize::MAX } else { full.matches('/').count() };
        // To leave out a folder is to leave out all that is in it.
        let inside = negated.then(|| format!("{full}/**"));
        let mut globs = GlobSet::builder();
        for glob in [Some(full), inside].iter().flatten() {
            let glob = GlobBuilder::new(glob).literal_separator(true).empty_alternates(true).build();
            globs.add(glob.map_err(|error| invalid(&error.kind().to_string()))?);
        }
        Ok(Self { globs: globs.build().map_err(|error| invalid(&error.kind().to_string()))?, negated, depth })
    }

    /// Whether the file at `path` is selected, with the pattern read from any of `bases`.
    pub fn selects(&self, bases: &[&Path], path: &Path) -> bool {
        let mut relative = bases.iter().filter_map(|base| path.strip_prefix(base).ok());
        relative.any(|path| self.globs.is_match(path)) != self.negated
    }

    pub fn reaches(&self, depth: usize) -> bool {
        depth <= self.depth
    }
}

/// Splits `pattern` after the folders that it spells out, which a walk can start from. The rest stays anchored there.
pub fn split(pattern: &str) -> (&str, String) {
    let plain = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    match plain.rfind('/').filter(|_| !pattern.starts_with('!')) {
        Some(slash) if slash + 1 == pattern.len() => (pattern, "*".into()),
        Some(slash) => (&pattern[..=slash], pattern[slash..].into()),
        None => ("", pattern.into()),
    }
}
