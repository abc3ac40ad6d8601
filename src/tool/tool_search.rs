//! `tool_search`: finds and loads the tools whose schemas are too many to send with each request.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use serde::Deserialize;
use serde_json::json;

use super::{Arguments, CheckedTool, Effects, Plan, Tool, ToolContext, limit};
use crate::{
    error::Result,
    event::ToolOutput,
    found_tools::{self, TOOL_SEARCH},
    message::ToolSpec,
    store::History,
    task::blocking,
};

/// What the list of names may add to each request.
const MAX_LIST_BYTES: usize = 5 * 1024;
/// The most tools that a search by words loads, and that one by names does.
const MOST_BY_WORDS: usize = 5;
const MOST_BY_NAME: usize = 16;
const MOST_LOADED: usize = 64;
const MAX_QUERY_BYTES: usize = 2000;
const MAX_SUMMARY_BYTES: usize = 200;
/// A word counts this many times in a tool's name.
const NAME_WEIGHT: usize = 3;

/// Tools that the model knows only by name until it loads them.
pub struct Searchable {
    tools: Vec<Arc<CheckedTool>>,
    by_name: HashMap<String, usize>,
    /// How many can be loaded at one time.
    room: usize,
    /// Made by the first search by words.
    index: OnceLock<Index>,
}

/// The words of each tool's name, description and parameters.
struct Index {
    /// For each word, the places of the tools that have it, and how often each does.
    counts: HashMap<String, Vec<(u32, u32)>>,
    /// How many words each tool has.
    lengths: Vec<usize>,
}

impl Index {
    fn new(tools: &[Arc<CheckedTool>]) -> Self {
        let mut index = Self { counts: HashMap::new(), lengths: Vec::new() };
        for (at, tool) in (0..).zip(tools) {
            let ToolSpec { name, description, parameters } = &*tool.spec;
            let mut text = format!("{name} ").repeat(NAME_WEIGHT) + description;
            for (name, schema) in parameters["properties"].as_object().into_iter().flatten() {
                text.extend([" ", name, " ", schema["description"].as_str().unwrap_or_default()]);
            }
            let words = words(&text);
            index.lengths.push(words.len());
            for word in words {
                let counts = index.counts.entry(word).or_default();
                match counts.last_mut() {
                    Some((last, count)) if *last == at => *count += 1,
                    _ => counts.push((at, 1)),
                }
            }
        }
        index
    }
}

struct ToolSearch(Arc<Searchable>);

#[derive(Deserialize)]
struct Input {
    query: String,
}

impl Searchable {
    pub fn new(tools: Vec<Arc<CheckedTool>>, room: usize) -> Arc<Self> {
        let by_name = tools.iter().enumerate().map(|(at, tool)| (tool.spec.name.clone(), at)).collect();
        Arc::new(Self { tools, by_name, room: room.clamp(1, MOST_LOADED), index: OnceLock::new() })
    }

    pub fn search_tool(self: &Arc<Self>) -> Arc<CheckedTool> {
        CheckedTool::new(Arc::new(ToolSearch(self.clone())))
    }

    /// The places in `tools` of those that `history` has loaded or called, in the order that it first did. Where they
    /// are too many, those unused for longest are left out.
    pub fn loaded(&self, history: &History) -> Vec<usize> {
        let results = history.messages.iter().filter_map(|message| found_tools::as_result(message));
        let names = results.flat_map(|result| found_tools::loaded_by(result).chain([&*result.tool_name]));
        let mut uses = HashMap::new();
        for (time, at) in names.filter_map(|name| self.by_name.get(name)).enumerate() {
            uses.entry(*at).or_insert((time, time)).1 = time;
        }
        let mut uses: Vec<_> = uses.into_iter().collect();
        uses.sort_unstable_by_key(|(_, (_, last))| usize::MAX - last);
        uses.truncate(self.room);
        uses.sort_unstable_by_key(|(_, (first, _))| *first);
        uses.into_iter().map(|(at, _)| at).collect()
    }

    /// The names, with those that start alike on one line. Each line has an equal share of the limit, or what it needs.
    fn list(&self) -> String {
        let names: Vec<_> = self.tools.iter().map(|tool| split_prefix(&tool.spec.name)).collect();
        let mut groups: Vec<_> = names.chunk_by(|a, b| a.0 == b.0).collect();
        groups.sort_by_key(|group| group.len());
        let mut list = String::new();
        for (done, group) in groups.iter().enumerate() {
            let share = MAX_LIST_BYTES.saturating_sub(list.len()) / (groups.len() - done);
            let mut size = group[0].0.len();
            let fits = |name: &&str| {
                size += name.len() + 1;
                size <= share
            };
            let shown: Vec<_> = group.iter().map(|(_, name)| *name).take_while(fits).collect();
            list += &format!("\n{}{{{}}}", group[0].0, shown.join(","));
            if shown.len() < group.len() {
                list += &format!(" and {} more", group.len() - shown.len());
            }
        }
        list
    }

    /// The tools that `query` names, or else those that fit its words best.
    fn find(&self, query: &str) -> Vec<usize> {
        let terms = query.split(|char: char| !char.is_ascii_alphanumeric() && char != '_' && char != '-');
        let terms: Vec<_> = terms.filter(|term| !term.is_empty()).collect();
        let is_named = |at: &usize| {
            let name = &self.tools[*at].spec.name;
            // One plain word among others is a keyword, even if a tool has that name.
            let is_name = |term: &str| terms.len() == 1 || term.contains(['_', '-']);
            terms.iter().any(|term| term == name || (is_name(term) && *term == split_prefix(name).1))
        };
        let named: Vec<_> = (0..self.tools.len()).filter(is_named).take(MOST_BY_NAME.min(self.room)).collect();
        if named.is_empty() { self.rank(query) } else { named }
    }

    /// Ranks by BM25.
    fn rank(&self, query: &str) -> Vec<usize> {
        let Index { counts, lengths } = self.index.get_or_init(|| Index::new(&self.tools));
        let total = lengths.len() as f64;
        let mean_length = lengths.iter().sum::<usize>() as f64 / total;
        let mut scores: Vec<_> = (0..lengths.len()).map(|at| (at, 0.0)).collect();
        let mut seen = HashSet::new();
        for counts in words(query).iter().filter(|word| seen.insert(*word)).filter_map(|word| counts.get(word)) {
            let having = counts.len() as f64;
            let rarity = (1.0 + (total - having + 0.5) / (having + 0.5)).ln();
            for &(at, count) in counts {
                let (count, length) = (f64::from(count), lengths[at as usize] as f64 / mean_length);
                scores[at as usize].1 += rarity * count / (count + 1.2 * (0.25 + 0.75 * length));
            }
        }
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        // A tool that only shares a common word with the query would cost its schema for nothing.
        let least = scores.first().map_or(0.0, |(_, best)| best / 4.0);
        let good = scores.into_iter().filter(|(_, score)| *score > least);
        good.take(MOST_BY_WORDS.min(self.room)).map(|(at, _)| at).collect()
    }

    fn describe(&self, found: &[usize], loaded: &[usize]) -> String {
        if found.is_empty() {
            return "No tool matches. Try other words, or a name from the description of tool_search.".into();
        }
        let (old, new): (Vec<usize>, Vec<usize>) = found.iter().partition(|at| loaded.contains(at));
        let names = |places: &[usize]| places.iter().map(|at| &*self.tools[*at].spec.name).collect::<Vec<_>>();
        let mut lines = Vec::from_iter((!new.is_empty()).then(|| found_tools::heading(&names(&new))));
        for ToolSpec { name, description, .. } in new.iter().map(|at| &*self.tools[*at].spec) {
            lines.push(format!("- {name}: {}", limit::head(description.trim(), 1, MAX_SUMMARY_BYTES).trim_end()));
        }
        lines.extend((!old.is_empty()).then(|| format!("You have these already: {}", names(&old).join(", "))));
        lines.join("\n")
    }
}

/// `mcp_server_tool` as `mcp_server_` and `tool`.
fn split_prefix(name: &str) -> (&str, &str) {
    name.split_at(name.match_indices('_').nth(1).map_or(0, |(at, _)| at + 1))
}

/// The words of `text` in lower case, with `camelCase` split and plurals made singular. In a script that has no spaces,
/// each character is a word.
fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut last) = (String::new(), ' ');
    for char in text.chars() {
        let is_unspaced = |char: char| char >= '\u{2e80}';
        if (char.is_uppercase() && last.is_lowercase()) || is_unspaced(char) || is_unspaced(last) {
            spaced.push(' ');
        }
        spaced.extend(char.to_lowercase());
        last = char;
    }
    let stem = |word: &str| match word.strip_suffix("ies") {
        Some(start) => format!("{start}y"),
        None if word.len() > 3 => word.trim_end_matches(['s', 'e']).into(),
        None => word.into(),
    };
    spaced.split(|char: char| !char.is_alphanumeric()).filter(|word| !word.is_empty()).map(stem).collect()
}

impl Tool for ToolSearch {
    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Load more tools, so that you can call them. Give their names, or words for what you need. These can be \
             loaded:{}",
            self.0.list()
        );
        super::spec(TOOL_SEARCH, &description, json!({ "query": { "type": "string" } }), &["query"])
    }

    /// Searches run one at a time, so that each knows what the one before has loaded.
    fn effects(&self) -> Effects {
        Effects { is_parallel: false, ..Effects::READ_ONLY }
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { query } = super::typed(arguments)?;
        Ok(Plan::new([], async move {
            let (searchable, journal) = (self.0.clone(), context.journal.as_ref());
            let loaded = journal.map(|journal| journal.read(|history| searchable.loaded(history))).unwrap_or_default();
            blocking(move || {
                let found = searchable.find(&query[..query.floor_char_boundary(MAX_QUERY_BYTES)]);
                Ok(ToolOutput::text(searchable.describe(&found, &loaded)))
            })
            .await
        }))
    }
}
