//! After a miss, the text that the model most likely meant. A window as long as the wanted text slides over the file,
//! white space aside, and the place that shares most runs of three bytes with it wins. That takes linear time.

use std::{collections::VecDeque, ops::Range};

/// How far the excerpt reaches beyond the best window to take in whole lines.
const MARGIN: usize = 200;

pub fn nearest(text: &str, wanted: &str) -> Option<Range<usize>> {
    let mut missing = vec![0i32; 1 << 16];
    let size = trigrams(wanted).inspect(|&(_, gram)| missing[gram] += 1).count();
    let counts = missing.clone();
    let mut window = VecDeque::with_capacity(size + 1);
    let (mut shared, mut best, mut place) = (0, size / 3, None);
    for (span, gram) in trigrams(text) {
        shared += usize::from(missing[gram] > 0);
        missing[gram] -= 1;
        window.push_back((span.start, gram));
        if let Some((_, left)) = (window.len() > size).then(|| window.pop_front()).flatten() {
            missing[left] += 1;
            shared -= usize::from(missing[left] > 0);
        }
        if shared > best {
            best = shared;
            place = window.front().map(|&(start, _)| start..span.end);
        }
    }
    let place = place?;
    let (start, end) = (text.floor_char_boundary(place.start), text.ceil_char_boundary(place.end));
    // The window ends on something shared, but may begin in the line before.
    let (first, _) = trigrams(&text[start..end]).find(|&(_, gram)| counts[gram] > 0)?;
    let start = text.floor_char_boundary(start + first.start);
    let (earliest, latest) =
        (text.floor_char_boundary(start.saturating_sub(MARGIN)), text.ceil_char_boundary(end + MARGIN));
    let start = text[earliest..start].rfind('\n').map_or(earliest, |at| earliest + at + 1);
    Some(start..text[end..latest].find('\n').map_or(latest, |at| end + at))
}

/// The place and a 16-bit hash of each three bytes in a row that are not white space.
fn trigrams(text: &str) -> impl Iterator<Item = (Range<usize>, usize)> {
    let (mut gram, mut places) = (0u32, [0; 3]);
    let bytes = text.bytes().enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace());
    let grams = bytes.map(move |(at, byte)| {
        gram = (gram << 8 | u32::from(byte.to_ascii_lowercase())) & 0xff_ffff;
        places = [places[1], places[2], at];
        (places[0]..at + 1, (gram.wrapping_mul(0x9e37_79b1) >> 16) as usize)
    });
    grams.skip(2)
}
