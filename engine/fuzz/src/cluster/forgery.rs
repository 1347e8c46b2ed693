//! Ways to change a packet or a record that tend to leave it well formed.

use std::ops::Range;

use arbitrary::Arbitrary;

use crate::recovery::{Patch, pick};

/// The bodies of the scripts' messages are all of this byte. Changing them would show nothing, so places skip them.
pub const FILLER: u8 = b'~';

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Rewrite {
    /// Changes one number: in JSON its digits, and otherwise the varint at this place.
    Number {
        at: u8,
        to: Number,
    },
    /// In JSON, swaps `true` and `false`, or puts one word in the place of another. Otherwise it copies some bytes.
    Copy {
        at: u8,
        from: u8,
        len: u8,
    },
    Patch {
        at: u8,
        patch: Patch,
    },
    Cut {
        at: u8,
        len: u8,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Number {
    Small(u8),
    Add(i8),
    PowerOfTwo(u8),
    BelowMax(u8),
}

impl Number {
    fn applied_to(self, old: u64) -> u64 {
        match self {
            Self::Small(number) => u64::from(number % 8),
            Self::Add(by) => old.wrapping_add_signed((by % 4).into()),
            Self::PowerOfTwo(exponent) => 1 << (exponent % 64),
            Self::BelowMax(by) => u64::MAX - u64::from(by % 4),
        }
    }
}

impl Rewrite {
    pub fn apply(self, bytes: &mut Vec<u8>) -> Option<()> {
        let is_json = matches!(bytes.first(), Some(b'{' | b'"'));
        let place =
            |at| pick(Vec::from_iter((0..bytes.len()).filter(|&it| bytes[it] != FILLER)).into_iter(), at);
        let span = |at, len: u8| place(at).map(|start| start..bytes.len().min(start + usize::from(len % 16)));
        let (old, new) = match self {
            Self::Number { at, to } if is_json => {
                let digits = run_of(u8::is_ascii_digit, bytes, at)?;
                let old = str::from_utf8(&bytes[digits.clone()]).ok()?.parse().ok()?;
                (digits, to.applied_to(old).to_string().into_bytes())
            }
            Self::Number { at, to } => {
                let start = place(at)?;
                let (old, rest) = postcard::take_from_bytes(&bytes[start..]).ok()?;
                (start..bytes.len() - rest.len(), postcard::to_io(&to.applied_to(old), Vec::new()).ok()?)
            }
            Self::Copy { at, from, .. } if is_json => {
                let word = |number| run_of(u8::is_ascii_alphabetic, bytes, number);
                let new: &[u8] = match &bytes[word(at)?] {
                    b"true" => b"false",
                    b"false" => b"true",
                    _ => &bytes[word(from)?],
                };
                (word(at)?, new.into())
            }
            Self::Copy { at, from, len } => (span(at, 0)?, bytes[span(from, len)?].into()),
            Self::Patch { at, patch } => {
                let start = place(at)?;
                return patch.apply(&mut bytes[start..], 0);
            }
            Self::Cut { at, len } => (span(at, len)?, Vec::new()),
        };
        bytes.splice(old, new);
        Some(())
    }
}

/// One of the runs of bytes that are all of a `class`.
fn run_of(class: fn(&u8) -> bool, bytes: &[u8], number: u8) -> Option<Range<usize>> {
    let starts = (0..bytes.len()).filter(|&at| class(&bytes[at]) && (at == 0 || !class(&bytes[at - 1])));
    let start = pick(Vec::from_iter(starts).into_iter(), number)?;
    Some(start..start + bytes[start..].iter().take_while(|byte| class(byte)).count())
}
