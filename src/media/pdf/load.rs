//! Parses a PDF into objects. lopdf limits nesting and the size of each stream; this adds limits on the whole file.

use std::{cell::RefCell, collections::HashMap, mem, panic};

use grep_matcher::Matcher;
use grep_regex::RegexMatcherBuilder;
use lopdf::{DecompressError, Document, Error, LoadOptions, Object, ObjectId, ObjectStream, Stream, dictionary};

use crate::media::{Decoded, worker::Deadline};

/// The most that one stream may unpack to.
pub const MAX_STREAM_BYTES: usize = 16 << 20;
/// The most that the objects of a file may unpack to, together.
const MAX_OBJECT_BYTES: usize = 128 << 20;
/// A parsed number or name takes over a hundred bytes, however short it is in the file.
const MAX_VALUES: usize = 4_000_000;
/// In an encrypted file, lopdf copies each object of an object stream before `filter` sees it.
const MAX_PACKED_VALUES: usize = MAX_VALUES / 2;
/// An object with more values is set aside during the load. Those that lopdf itself reads meanwhile are smaller.
const MAX_COPIED_VALUES: usize = 10_000;
/// An array or a dictionary takes room for this many values, even if it has fewer.
const LEAST_ITEMS: usize = 4;
/// The length of a stream may refer to another stream, and lopdf follows such a chain by recursion.
const MAX_INDIRECT_LENGTHS: usize = 10_000;
const INDIRECT_LENGTH: &str =
    r"/(L|#4[cC])(e|#65)(n|#6[eE])(g|#67)(t|#74)(h|#68)[\s\x00]*(%|\d+[\s\x00]*(%|\d+[\s\x00]*[%R]))";

/// What the load on this thread has used. lopdf's filter is a plain function, so it can't capture this.
struct Budget {
    deadline: Deadline,
    bytes: usize,
    values: usize,
    /// The objects that are too large to copy, each under the reference that stands in for it.
    set_aside: HashMap<ObjectId, Object>,
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "for MinGW, clippy overlooks the `const`")]
    static BUDGET: RefCell<Option<Budget>> = const { RefCell::new(None) };
}

/// Unwinds out of lopdf, which has no other way to stop a load.
struct Refusal(String);

pub fn load(bytes: &[u8], deadline: &Deadline) -> Decoded<Document> {
    check_values(count_values(bytes))?;
    check_indirect_lengths(bytes)?;
    // The second try finds the objects by scanning, for a file whose table of them is wrong.
    for force_reconstruct in [false, true] {
        BUDGET.set(Some(Budget { deadline: deadline.clone(), bytes: 0, values: 0, set_aside: HashMap::new() }));
        let (filter, max_decompressed_size) = (Some(filter as _), Some(MAX_STREAM_BYTES));
        let options = LoadOptions { filter, max_decompressed_size, force_reconstruct, ..LoadOptions::default() };
        let loaded = panic::catch_unwind(|| Document::load_mem_with_options(bytes, options));
        let mut set_aside = BUDGET.take().map(|budget| budget.set_aside).unwrap_or_default();
        let mut document = match loaded {
            Ok(loaded) => loaded.map_err(explain)?,
            Err(thrown) => return Err(thrown.downcast().map_or_else(panic_again, |refusal: Box<Refusal>| refusal.0)),
        };
        for object in document.objects.values_mut() {
            if let Some(large) = object.as_reference().ok().and_then(|stand_in| set_aside.remove(&stand_in)) {
                *object = large;
            }
        }
        if document.page_iter().next().is_some() {
            return Ok(document);
        }
        if document.trailer.has(b"Encrypt") {
            return Err(explain(Error::InvalidPassword));
        }
    }
    Err("it is a damaged PDF, in which no page can be found".into())
}

fn panic_again(thrown: Box<dyn std::any::Any + Send>) -> String {
    panic::resume_unwind(thrown)
}

pub fn explain(error: Error) -> String {
    match error {
        Error::Decompress(DecompressError::MemoryLimitExceeded { limit }) => {
            format!("a part of it unpacks to more than the limit of {} MiB", limit >> 20)
        }
        Error::InvalidPassword | Error::Decryption(_) => "it is a PDF that needs a password".into(),
        error => format!("it is a damaged PDF ({error})"),
    }
}

/// Roughly how many values `bytes` could parse to.
pub fn count_values(bytes: &[u8]) -> usize {
    let is_space = |byte: u8| byte.is_ascii_whitespace() || byte == 0;
    let values = |pair: &[u8]| match *pair {
        [_, b'['] | [b'<', b'<'] => LEAST_ITEMS,
        [_, b'/' | b'(' | b'<' | b'.' | b'+' | b'-'] | [b']' | b')' | b'>', b'0'..=b'9'] => 1,
        // `null`, `true` and `false` need no space before them.
        [b'n', b'u'] | [b't', b'r'] | [b'f', b'a'] => 1,
        _ => usize::from(is_space(pair[0]) && !is_space(pair[1])),
    };
    bytes.windows(2).map(values).sum()
}

pub fn check_values(count: usize) -> Decoded<()> {
    if count > MAX_VALUES {
        return Err(format!("it is too complex, with more than the limit of {MAX_VALUES} values"));
    }
    Ok(())
}

fn check_indirect_lengths(bytes: &[u8]) -> Decoded<()> {
    let matcher = RegexMatcherBuilder::new().unicode(false).build(INDIRECT_LENGTH).map_err(|it| it.to_string())?;
    let mut count = 0;
    _ = matcher.find_iter(bytes, |_| {
        count += 1;
        count <= MAX_INDIRECT_LENGTHS
    });
    if count > MAX_INDIRECT_LENGTHS {
        return Err(format!("it is too complex, with more than the limit of {MAX_INDIRECT_LENGTHS} linked streams"));
    }
    Ok(())
}

/// Sees each object as it is parsed.
fn filter(id: ObjectId, object: &mut Object) -> Option<(ObjectId, Object)> {
    if let Some(Err(why)) = BUDGET.with_borrow_mut(|budget| budget.as_mut().map(|budget| budget.charge(object))) {
        panic::resume_unwind(Box::new(Refusal(why)));
    }
    // lopdf takes the returned copy of what was inside an object stream, and keeps anything else where it is. Only a
    // stream is known not to have been inside one.
    Some((id, if matches!(object, Object::Stream(_)) { Object::Null } else { object.clone() }))
}

impl Budget {
    /// Counts `object`, and leaves a stand-in for one that is too large to copy.
    fn charge(&mut self, object: &mut Object) -> Decoded<()> {
        let (bytes, values) = weigh(object);
        self.spend(bytes, values)?;
        match object {
            Object::Stream(stream) if stream.dict.has_type(b"ObjStm") => self.charge_packed(stream),
            Object::Array(_) | Object::Dictionary(_) if values > MAX_COPIED_VALUES => {
                // No object in use has the last generation.
                let stand_in = (self.set_aside.len() as u32, u16::MAX);
                self.set_aside.insert(stand_in, mem::replace(object, Object::Reference(stand_in)));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// lopdf parses all the objects of an object stream before `filter` sees one, and a crafted index can point at the
    /// same bytes again and again. So this first checks that each object ends before the next begins.
    fn charge_packed(&mut self, stream: &Stream) -> Decoded<()> {
        let content = match stream.get_plain_content_with_limit(MAX_STREAM_BYTES) {
            Err(error @ Error::Decompress(DecompressError::MemoryLimitExceeded { .. })) => return Err(explain(error)),
            content => content.unwrap_or_default(),
        };
        self.spend(content.len(), 0)?;
        check_values(self.values + count_values(&content))?;
        let first = stream.dict.get(b"First").and_then(Object::as_i64).unwrap_or(0);
        let Some((index, body)) = content.split_at_checked(first as usize) else { return Ok(()) };
        let index = String::from_utf8_lossy(index);
        let words = index.split(['\r', '\n']).filter_map(|line| line.split('%').next()).flat_map(str::split_whitespace);
        let offsets = words.skip(1).step_by(2).filter_map(|word| word.parse().ok());
        let mut offsets: Vec<usize> = offsets.filter(|&offset| offset < body.len()).chain([body.len()]).collect();
        offsets.sort_unstable();
        for pair in offsets.windows(2) {
            let alone =
                Stream::new(dictionary! { "N" => 1, "First" => 4 }, [b"1 0 ", &body[pair[0]..pair[1]]].concat());
            let whole = ObjectStream::new(&alone).ok().and_then(|parsed| parsed.objects.into_values().next());
            let rest = if whole.is_some() { &[] } else { &body[pair[0]..] };
            if whole.map_or_else(|| count_values(rest), |object| weigh(&object).1) > MAX_PACKED_VALUES {
                let limit = format!("the limit of {MAX_PACKED_VALUES} values");
                return Err(format!("it is too complex, with more than {limit} in one compressed object"));
            }
            self.spend(rest.len(), count_values(rest))?;
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize, values: usize) -> Decoded<()> {
        (self.bytes, self.values) = (self.bytes + bytes, self.values + values);
        if self.bytes > MAX_OBJECT_BYTES {
            return Err(format!("it unpacks to more than the limit of {} MiB", MAX_OBJECT_BYTES >> 20));
        }
        check_values(self.values).and_then(|()| self.deadline.check())
    }
}

/// The bytes and the values that `object` holds.
fn weigh(object: &Object) -> (usize, usize) {
    let add = |sum: (usize, usize), more: (usize, usize)| (sum.0 + more.0, sum.1 + more.1);
    let entry = |(key, value): (&Vec<u8>, &Object)| add((key.len(), 0), weigh(value));
    let own = |items: usize| (0, 1 + LEAST_ITEMS.saturating_sub(items));
    match object {
        Object::Name(bytes) | Object::String(bytes, _) => (bytes.len(), 1),
        Object::Array(items) => items.iter().map(weigh).fold(own(items.len()), add),
        Object::Dictionary(entries) => entries.iter().map(entry).fold(own(entries.len()), add),
        Object::Stream(stream) => stream.dict.iter().map(entry).fold((stream.content.len(), 1), add),
        _ => (0, 1),
    }
}
