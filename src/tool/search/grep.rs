//! `grep`: the lines that match a pattern, found by ripgrep's own searcher.

use std::{
    fs::File,
    io::{self, Seek},
    path::Path,
};

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use serde::Deserialize;
use serde_json::json;

use super::{
    SearchArgs,
    listing::{Listing, one_line, unreadable_note},
    pattern::{self, Pattern},
};
use crate::{
    error::{Error, Result},
    event::ToolOutput,
    message::ToolSpec,
    sandbox::os,
    secret::is_dotenv,
    tool::{
        Arguments, Effects, Plan, Tool, ToolContext,
        file::{self, Interruptible},
        limit, typed,
    },
    workspace::{Folder, Opened},
};

const DEFAULT_LIMIT: usize = 200;
const MAX_CONTEXT: usize = 1000;
/// A longer line is shown only around its first match.
const SHOWN_LINE_BYTES: usize = 500;
/// A line is searched whole, so a file with a longer one counts as unreadable.
const MAX_LINE_BYTES: usize = 64 << 20;
const AS_PLAIN_TEXT: &str = "Assumed that the pattern is plain text, since it is not a valid regex.";
const NO_BAR: &str = "No matches.\n[Here \\| is the character |. For either of two patterns, write a|b.]";

pub struct Grep;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    pattern: String,
    glob: Option<String>,
    ignore_case: Option<bool>,
    literal: Option<bool>,
    context: Option<usize>,
    files_only: Option<bool>,
    #[serde(flatten)]
    args: SearchArgs,
}

impl Tool for Grep {
    fn spec(&self) -> ToolSpec {
        let description = "Search a folder or file for lines that match a regex (ripgrep syntax). Gives \
            path:line:text. Minds .gitignore.";
        let own = json!({
            "pattern": { "type": "string" },
            "glob": { "type": "string", "description": "Like *.ts or !*.test.ts" },
            "ignoreCase": { "type": "boolean" },
            "literal": { "type": "boolean" },
            "context": { "type": "integer", "description": "Lines around a match" },
            "filesOnly": { "type": "boolean" },
        });
        SearchArgs::spec("grep", description, own, &["pattern"])
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let input: Input = typed(arguments)?;
        let path = input.args.path().to_owned();
        super::plan(context, &path, move |root, context| match input.glob.as_deref().filter(|glob| !glob.is_empty()) {
            Some(glob) => {
                pattern::search_with(&os::slashed(glob), |filter| search(&input, Some(filter), &root, context))
            }
            None => search(&input, None, &root, context),
        })
        .await
    }
}

fn search(input: &Input, filter: Option<&Pattern>, root: &Opened, context: &ToolContext) -> Result<ToolOutput> {
    let (matcher, invalid) = match matcher(input, input.literal == Some(true)) {
        Ok(matcher) => (matcher, None),
        Err(error) => (matcher(input, true).map_err(|_| error.clone())?, Some(error)),
    };
    // A pattern that is no regex, such as `f(x`, was meant as plain text if some file has that text.
    let finish = |listing: Listing, note: Option<String>| match invalid {
        Some(error) if listing.is_empty() => Err(error),
        Some(_) => Ok(file::with_notes(listing.finish("", note), [AS_PLAIN_TEXT.into()])),
        None if input.literal != Some(true) && input.pattern.contains("\\|") => Ok(listing.finish(NO_BAR, note)),
        None => Ok(listing.finish("No matches.", note)),
    };
    let listing = Listing::new(&input.args, DEFAULT_LIMIT)?;
    let around = input.context.unwrap_or(0).min(MAX_CONTEXT);
    let mut searchers = SearcherBuilder::new();
    searchers.line_terminator(LineTerminator::crlf()).before_context(around).after_context(around);
    searchers.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES));
    // Says whether the file turned out to be binary.
    let search_file = |searcher: &mut Searcher, matcher: &RegexMatcher, file: &File, path: &Path| {
        let (files_only, room) = (input.files_only == Some(true), listing.capacity());
        if is_dotenv(path) {
            context.secrets.add_file(path);
        }
        let mut found =
            Found { matcher, context, path, files_only, room, name: None, lines: Vec::new(), binary: false };
        let searched = searcher.search_reader(matcher, Interruptible(file, &context.cancel), &mut found);
        listing.add(path, found.lines);
        // The library's message for this error doesn't say that a line was too long.
        let too_long = |error: &io::Error| error.to_string().contains("allocation limit");
        let plain =
            |error| if too_long(&error) { io::Error::other("a line is over the limit of 64 MiB") } else { error };
        searched.map(|()| found.binary).map_err(plain)
    };

    if root.metadata.is_file() {
        // A search may be tried more than once.
        _ = (&root.file).rewind();
        let binary = search_file(&mut searchers.build(), &matcher, &root.file, &root.path);
        let binary = binary.map_err(|error| Error::io("search", &root.path, &error))?;
        return finish(listing, binary.then(|| "The file is binary, so the search stopped.".into()));
    }
    let (page, search_file) = (&listing, &search_file);
    // Models write a glob from the workspace as often as from `path`.
    let bases = [&*root.path, &context.permissions.policy.cwd];
    let enters = |path: &Path, depth| filter.is_none_or(|filter| filter.reaches(depth)) && page.wants(path);
    let unreadable = file::walk(root, context, input.args.include_ignored()).files(enters, || {
        let (mut searcher, matcher) = (searchers.build(), matcher.clone());
        move |folder: &Folder, path: &Path| {
            if filter.is_none_or(|filter| filter.selects(&bases, path)) && page.wants(path) {
                search_file(&mut searcher, &matcher, &folder.open(path)?, path)?;
            }
            Ok(())
        }
    })?;
    finish(listing, unreadable_note(unreadable))
}

fn matcher(input: &Input, is_literal: bool) -> Result<RegexMatcher> {
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).ban_byte(Some(0));
    builder.case_insensitive(input.ignore_case == Some(true)).fixed_strings(is_literal);
    builder.build(&input.pattern).map_err(|error| {
        let why = error.to_string();
        let why = limit::tail(&why, 10, 1000);
        Error::tool(format!("Invalid pattern: {why}\nA match lies within one line. For plain text, set literal."))
    })
}

/// What one file adds to the listing.
struct Found<'a> {
    matcher: &'a RegexMatcher,
    context: &'a ToolContext,
    path: &'a Path,
    files_only: bool,
    room: usize,
    name: Option<String>,
    lines: Vec<String>,
    binary: bool,
}

impl Found<'_> {
    fn name(&mut self) -> &str {
        self.name.get_or_insert_with(|| one_line(self.context.permissions.policy.shown(self.path)))
    }

    /// Adds a line to the results, and returns whether there is room for more.
    fn push(&mut self, number: Option<u64>, mark: char, line: &[u8]) -> bool {
        let (number, text) = (number.unwrap_or_default(), self.excerpt(line));
        let line = format!("{}{mark}{number}{mark}{text}", self.name());
        self.lines.push(line);
        self.lines.len() < self.room
    }

    fn excerpt(&self, line: &[u8]) -> String {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let line = &*self.context.secrets.masker().mask_bytes(line);
        if line.len() <= SHOWN_LINE_BYTES {
            return String::from_utf8_lossy(line).into_owned();
        }
        let at = self.matcher.find(line).ok().flatten().map_or(0, |found| found.start());
        let start = at.saturating_sub(SHOWN_LINE_BYTES / 4).min(line.len() - SHOWN_LINE_BYTES);
        let text = String::from_utf8_lossy(&line[start..start + SHOWN_LINE_BYTES]);
        // A character that either end cuts in two is left out.
        let text = text.trim_matches(char::REPLACEMENT_CHARACTER);
        format!("{text} [cut from column {} of {}]", start + 1, line.len())
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        if self.files_only {
            self.lines = vec![self.name().to_owned()];
            return Ok(false);
        }
        Ok(self.push(found.line_number(), ':', found.bytes()))
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.files_only || self.push(context.line_number(), '-', context.bytes()))
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.binary = true;
        Ok(false)
    }
}
