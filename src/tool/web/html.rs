//! HTML as Markdown for a model to read, written straight from the tokens.
//!
//! No tree is built: building one by the standard's rules takes quadratic time on deeply nested pages, and walking it
//! takes a stack as deep as the page. Here depth past a limit is flattened, so time and memory are linear in the input.

use std::borrow::Cow;

use html5gum::{DefaultEmitter, StartTag, State, Token, Tokenizer, naive_next_state};
use url::Url;

use super::{MAX_BODY_BYTES, is_http};

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 8;

/// An element that has yet to end.
struct Open {
    name: String,
    kind: Kind,
}

enum Kind {
    /// Not part of what a person reads.
    Skipped,
    Pre,
    Quote,
    /// With the number of the next item, if it is numbered.
    List(Option<u64>),
    /// With the rows so far, and the cells of the last.
    Table(usize, usize),
    /// With its opening and closing marks.
    Inline(&'static str, String),
    Other,
}

struct Writer {
    out: String,
    base: Url,
    open: Vec<Open>,
    gap: Gap,
}

/// What must be written before the next word. It is written only if a word comes, so empty elements leave no trace.
#[derive(Default)]
struct Gap {
    breaks: usize,
    space: bool,
    marker: String,
    marks: String,
}

/// The Markdown, and whether it was cut at the limit.
pub fn to_markdown(html: &str, base: &Url) -> (String, bool) {
    let mut writer = Writer { base: base.clone(), out: String::new(), open: Vec::new(), gap: Gap::default() };
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut tokens = Tokenizer::new_with_emitter(html, emitter);
    while let Some(Ok(token)) = tokens.next() {
        match token {
            // In SVG and XHTML this is an empty element, whose text would otherwise be the rest of the page.
            Token::StartTag(tag) if tag.self_closing && naive_next_state(&tag.name).is_some() => {
                tokens.set_state(State::Data);
            }
            Token::StartTag(tag) => writer.start(&tag),
            Token::EndTag(tag) => writer.end(&String::from_utf8_lossy(&tag.name)),
            Token::String(text) => writer.text(&String::from_utf8_lossy(&text)),
            _ => {}
        }
        // Links grow when they are made absolute.
        if writer.out.len() > MAX_BODY_BYTES {
            return (writer.out, true);
        }
    }
    writer.close_from(0);
    (writer.out, false)
}

fn attribute<'a>(tag: &'a StartTag<()>, name: &str) -> Option<Cow<'a, str>> {
    tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value))
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// How many line ends set an element apart.
fn breaks_around(name: &str) -> usize {
    match name {
        "p" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "title" | "pre" | "blockquote" | "table" | "hr" | "dl" => 2,
        "div" | "br" | "li" | "ul" | "ol" | "dt" | "dd" | "tr" | "section" | "article" | "main" | "header" => 1,
        "footer" | "aside" | "figure" | "figcaption" | "caption" | "summary" | "details" | "form" | "address" => 1,
        _ => 0,
    }
}

impl Writer {
    fn inside(&self, is: impl Fn(&Kind) -> bool) -> usize {
        self.open.iter().filter(|open| is(&open.kind)).count()
    }

    /// All within a skipped element is skipped too, so the innermost one tells.
    fn is_skipping(&self) -> bool {
        matches!(self.open.last(), Some(Open { kind: Kind::Skipped, .. }))
    }

    fn start(&mut self, tag: &StartTag<()>) {
        let name = String::from_utf8_lossy(&tag.name).into_owned();
        let is_code = matches!(&*name, "script" | "style");
        // These have no end tag, or need none.
        let endless = "br hr img input meta link base source track wbr area col embed param p li dt dd tr td th \
                       option optgroup thead tbody tfoot colgroup rt rp html head body";
        let stays_open = (self.open.len() < MAX_DEPTH || (is_code && !self.is_skipping()))
            && !is_among(&name, endless)
            && !(tag.self_closing && (name == "svg" || self.is_skipping()));
        let unread = is_code
            || is_among(&name, "noscript template svg nav iframe select textarea dialog")
            || attribute(tag, "hidden").is_some_and(|how| how != "until-found");
        let kind = if self.is_skipping() || (unread && stays_open) {
            Kind::Skipped
        } else {
            self.separate(&name);
            self.begin(&name, tag, stays_open)
        };
        if stays_open {
            self.open.push(Open { name, kind });
        }
    }

    fn begin(&mut self, name: &str, tag: &StartTag<()>, stays_open: bool) -> Kind {
        let link = |base: &Url, name| {
            let target = attribute(tag, name).filter(|target| !target.starts_with('#'))?;
            base.join(&target).ok().filter(|url| is_http(url) || url.scheme() == "mailto")
        };
        match name {
            "title" => self.gap.marker = "# ".into(),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                self.gap.marker = "#".repeat(name[1..].parse().unwrap_or(1)) + " "
            }
            "li" => self.item(),
            "tr" => self.end_row(),
            "td" | "th" => self.cell(),
            "base" => {
                self.base =
                    link(&self.base, "href").filter(|url| url.as_str().len() < 2048).unwrap_or(self.base.clone())
            }
            "img" => {
                let alt = attribute(tag, "alt").filter(|alt| !alt.trim().is_empty());
                if let Some((alt, source)) = alt.zip(link(&self.base, "src")) {
                    self.text(&format!("![{}]({source})", alt.trim()));
                }
            }
            _ if !stays_open || self.inside(|kind| matches!(kind, Kind::Pre)) > 0 => {}
            "pre" => {
                self.word("```\n");
                return Kind::Pre;
            }
            "blockquote" => return Kind::Quote,
            "ul" => return Kind::List(None),
            "ol" => return Kind::List(Some(attribute(tag, "start").and_then(|n| n.parse().ok()).unwrap_or(1))),
            "table" => return Kind::Table(0, 0),
            "b" | "strong" => return self.inline("**", "**".into()),
            "i" | "em" => return self.inline("*", "*".into()),
            "s" | "del" => return self.inline("~~", "~~".into()),
            "sup" => return self.inline("^", String::new()),
            "code" | "kbd" => return self.inline("`", "`".into()),
            "a" => return link(&self.base, "href").map_or(Kind::Other, |url| self.inline("[", format!("]({url})"))),
            _ => {}
        }
        Kind::Other
    }

    fn inline(&mut self, opening: &'static str, closing: String) -> Kind {
        self.gap.marks += opening;
        Kind::Inline(opening, closing)
    }

    fn item(&mut self) {
        let depth = self.inside(|kind| matches!(kind, Kind::List(_))).clamp(1, MAX_INDENT);
        let list = self.open.iter_mut().rev().find(|open| matches!(open.kind, Kind::List(_)));
        let bullet = match list {
            Some(Open { kind: Kind::List(Some(next)), .. }) => {
                format!("{}.", std::mem::replace(next, next.saturating_add(1)))
            }
            _ => "-".into(),
        };
        self.gap.marker = format!("{}{bullet} ", "  ".repeat(depth - 1));
    }

    fn table(&mut self) -> Option<(&mut usize, &mut usize)> {
        self.open.iter_mut().rev().find_map(|open| match &mut open.kind {
            Kind::Table(rows, cells) => Some((rows, cells)),
            _ => None,
        })
    }

    fn cell(&mut self) {
        let Some((_, cells)) = self.table() else { return };
        *cells += 1;
        if *cells > 1 {
            self.gap.breaks = 0;
        }
        self.gap.space = true;
        self.word("|");
        self.gap.space = true;
    }

    fn end_row(&mut self) {
        let Some((rows, cells)) = self.table().filter(|(_, cells)| **cells > 0) else { return };
        *rows += 1;
        let (is_first, cells) = (*rows == 1, std::mem::take(cells));
        self.out += " |";
        if is_first {
            self.out += &format!("\n|{}", " --- |".repeat(cells));
        }
        self.gap.breaks = 1;
    }

    fn separate(&mut self, name: &str) {
        let breaks = breaks_around(name);
        // A line end would split the row.
        if breaks > 0 && name != "table" && self.table().is_some_and(|(_, cells)| *cells > 0) {
            self.gap.space = true;
        } else if name == "br" && self.inside(|kind| matches!(kind, Kind::Pre)) > 0 {
            self.out.push('\n');
        } else if self.gap.marker.is_empty() || name == "li" {
            self.gap.breaks = self.gap.breaks.max(breaks);
        }
    }

    fn end(&mut self, name: &str) {
        let was_skipping = self.is_skipping();
        if let Some(at) = self.open.iter().rposition(|open| open.name == name) {
            self.close_from(at);
        }
        if !was_skipping {
            if is_among(name, "li title h1 h2 h3 h4 h5 h6") {
                self.gap.marker.clear();
            }
            self.separate(name);
        }
    }

    fn close_from(&mut self, at: usize) {
        while self.open.len() > at {
            if matches!(self.open.last(), Some(Open { kind: Kind::Table(..), .. })) {
                self.end_row();
            }
            match self.open.pop().map(|open| open.kind) {
                Some(Kind::Pre) => self.out += if self.out.ends_with('\n') { "```" } else { "\n```" },
                Some(Kind::Inline(opening, closing)) => match self.gap.marks.strip_suffix(opening) {
                    Some(unwritten) => self.gap.marks.truncate(unwritten.len()),
                    None => self.out += &closing,
                },
                _ => {}
            }
        }
    }

    fn text(&mut self, text: &str) {
        if self.is_skipping() {
            return;
        }
        if self.inside(|kind| matches!(kind, Kind::Pre)) > 0 {
            let text = if self.out.ends_with("```\n") { text.strip_prefix('\n').unwrap_or(text) } else { text };
            return self.word(text);
        }
        for (at, word) in text.split(|letter: char| letter.is_whitespace() || letter.is_control()).enumerate() {
            self.gap.space |= at > 0;
            if !word.is_empty() {
                self.word(word);
            }
        }
    }

    fn word(&mut self, word: &str) {
        let (breaks, space) = (std::mem::take(&mut self.gap.breaks), std::mem::take(&mut self.gap.space));
        if breaks > 0 && !self.out.is_empty() {
            self.out += &"\n".repeat(breaks);
        }
        if breaks > 0 || self.out.is_empty() {
            self.out += &"> ".repeat(self.inside(|kind| matches!(kind, Kind::Quote)).min(MAX_INDENT));
        } else if space {
            self.out.push(' ');
        }
        self.out.extend([std::mem::take(&mut self.gap.marker), std::mem::take(&mut self.gap.marks)]);
        self.out += word;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn convert(html: &str) -> String {
        to_markdown(html, &Url::parse("https://example.com/a/b").unwrap()).0
    }

    #[test]
    fn keeps_the_structure_that_a_reader_needs() {
        for (html, markdown) in [
            ("<h2> A &amp; B </h2><p>one\n two<p>x<sup>2</sup>", "## A & B\n\none two\n\nx^2"),
            ("see <a href=../c> the <b>docs</b></a><b></b>.", "see [the **docs**](https://example.com/c)."),
            ("<a href='javascript:x()'>go</a> <img alt=cat src=c.png>", "go ![cat](https://example.com/a/c.png)"),
            ("<ol start=3><li><p>a<ul><li>b</ul><li>c</ol>", "3. a\n  - b\n4. c"),
            ("<pre>\n<code>if a &lt; b:\n  <b>go</b></code></pre>end", "```\nif a < b:\n  go\n```\n\nend"),
            ("<table><tr><th>a<th>b<tr><td><td><p>c<br>d</table>e", "| a | b |\n| --- | --- |\n| | c d |\n\ne"),
            ("<blockquote>a<br>b</blockquote>", "> a\n> b"),
            ("<script>'<p>x'</script><div><nav>menu</div><svg/>a<div hidden><i>b</i></div>", "a"),
        ] {
            assert_eq!(convert(html), markdown);
        }
    }

    #[test]
    fn depth_is_flattened_and_growth_is_cut() {
        assert_eq!(convert(&format!("{}<script>x</script>deep", "<div>".repeat(50_000))), "deep");
        let base = Url::parse(&format!("https://example.com/{}/", "a".repeat(8000))).unwrap();
        let (text, cut) = to_markdown(&"<a href=x>y</a>".repeat(10_000), &base);
        assert!(cut && text.len() < MAX_BODY_BYTES + 10_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_word_is_lost_in_tag_soup(html in "(</?(p|b|i|a href=x|ul|ol|li|table|tr|td|pre|h1|br|blockquote)>|Ω| ){0,60}") {
            prop_assert_eq!(convert(&html).matches('Ω').count(), html.matches('Ω').count());
        }
    }
}
