//! Messages as they cross a link.
//!
//! A run of them is a count and then, for each, the length of its body, its *head* unless the message before had the
//! same, and its body. So the messages of one publisher and one read cost four bytes each beside their bodies, and are
//! checked once. Numbers are little-endian, and the top bit of a body's length says that a head follows:
//!
//! | Bytes | Field |
//! |---|---|
//! | 1, 1 | flags, priority |
//! | 1, 1, 4 | lengths of the exchange name, the routing key and the properties |
//! | 8, 8 | its age and its time to live in nanoseconds, or all ones for none; the nodes' clocks need not agree |
//! | | exchange name, routing key, properties |

use std::sync::Arc;
use std::time::Duration;

use leveret_wire::Properties;

use super::{Violation, require};
use crate::types::{Body, Message, MessageFlags, Record, RecordHead, SplitRecord, WallTime};

const HAS_HEAD: u32 = 1 << 31;
const MOST_RESERVED: usize = 1 << 20;
const NO_TTL: u64 = u64::MAX;

/// Appends a run that ends when `records` does or `bytes` has reached `full`. Returns how many messages it has, and
/// the sum of their sizes.
pub fn write_messages<'a>(
    records: impl Iterator<Item = Record<'a>>,
    now: WallTime,
    full: usize,
    bytes: &mut Vec<u8>,
) -> (u32, u64) {
    let (start, expected) = (bytes.len(), records.size_hint().1.unwrap_or(1));
    bytes.extend_from_slice(&[0; 4]);
    let (mut count, mut size, mut previous) = (0u32, 0, None);
    for record in records {
        if let Some(body) = previous.and_then(|previous| record.body_if_like(previous)) {
            bytes.extend_from_slice(&(body.len() as u32).to_le_bytes());
            bytes.extend_from_slice(body);
        } else {
            if previous.is_none() {
                // Most runs are of messages of one size, and growing by steps would copy them twice over.
                bytes.reserve(
                    (record.size() * expected).min(MOST_RESERVED).min(full.saturating_add(record.size())),
                );
            }
            write_whole(&record.message(), now, bytes);
            previous = Some(record);
        }
        count += 1;
        size += record.size() as u64;
        if bytes.len() >= full {
            break;
        }
    }
    bytes[start..start + 4].copy_from_slice(&count.to_le_bytes());
    (count, size)
}

fn write_whole(message: &Message, now: WallTime, bytes: &mut Vec<u8>) {
    let Message { flags, priority, published, expires, exchange, routing_key, properties, body } = *message;
    let ttl = expires.map_or(NO_TTL, |expires| expires.0.saturating_sub(published.0).min(NO_TTL - 1));
    bytes.extend_from_slice(&(body.len() as u32 | HAS_HEAD).to_le_bytes());
    bytes.extend_from_slice(&[flags.portable(), priority, exchange.len() as u8, routing_key.len() as u8]);
    bytes.extend_from_slice(&(properties.len() as u32).to_le_bytes());
    bytes.extend_from_slice(&now.0.saturating_sub(published.0).to_le_bytes());
    bytes.extend_from_slice(&ttl.to_le_bytes());
    for part in [exchange, routing_key, properties, &body] {
        bytes.extend_from_slice(part);
    }
}

/// A run of at least one message, all of which have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Messages<'a> {
    count: u32,
    bytes: &'a [u8],
}

impl<'a> Messages<'a> {
    /// Reads the run at the start of `bytes`, and moves `bytes` past it.
    pub(super) fn read(bytes: &mut &'a [u8]) -> Result<Self, Violation> {
        const MALFORMED: Violation = Violation("it sent a malformed message");
        let count = u32::from_le_bytes(take(bytes).ok_or(MALFORMED)?);
        require(count > 0, "it sent a run of no messages")?;
        let (start, mut checked) = (*bytes, None);
        for _ in 0..count {
            let (head, _) = next(bytes, WallTime::default()).ok_or(MALFORMED)?;
            match head.map(|head| head.properties) {
                Some(properties) if checked != Some(properties) => {
                    Properties::decode(properties).map_err(|_| Violation("it sent malformed properties"))?;
                    checked = Some(properties);
                }
                _ => require(checked.is_some(), MALFORMED.0)?,
            }
        }
        Ok(Self { count, bytes: &start[..start.len() - bytes.len()] })
    }

    pub fn len(self) -> u32 {
        self.count
    }

    /// Passes each to `take`, with its times on this node's clock, and its body shared if one of that length `shares`.
    /// Returns the sum of their sizes. `head` is scratch space.
    #[inline]
    pub fn for_each(
        mut self,
        now: WallTime,
        head: &mut RecordHead,
        shares: impl Fn(usize) -> bool,
        mut take: impl FnMut(SplitRecord),
    ) -> u64 {
        let mut size = 0;
        while let Some((new_head, body)) = next(&mut self.bytes, now) {
            if let Some(message) = new_head {
                head.set(|buffer| buffer.set(&message));
            }
            let shared = shares(body.len()).then(|| Arc::new(body.to_vec()));
            let record = head.with_body(shared.as_ref().map_or(Body::Inline(body), Body::Shared));
            size += record.size() as u64;
            take(record);
        }
        size
    }
}

/// The next message's head if it has its own, and its body.
#[inline(always)]
fn next<'a>(bytes: &mut &'a [u8], now: WallTime) -> Option<(Option<Message<'a>>, &'a [u8])> {
    let len = u32::from_le_bytes(take(bytes)?);
    let head = if len & HAS_HEAD == 0 { None } else { Some(read_head(bytes, now)?) };
    Some((head, bytes.split_off(..(len & !HAS_HEAD) as usize)?))
}

fn read_head<'a>(bytes: &mut &'a [u8], now: WallTime) -> Option<Message<'a>> {
    let [flags, priority, exchange_len, key_len] = take(bytes)?;
    let properties_len = u32::from_le_bytes(take(bytes)?);
    let published = WallTime(now.0.saturating_sub(u64::from_le_bytes(take(bytes)?)));
    let ttl = u64::from_le_bytes(take(bytes)?);
    Some(Message {
        flags: MessageFlags::from_portable(flags)?,
        priority,
        published,
        expires: (ttl != NO_TTL).then(|| published + Duration::from_nanos(ttl)),
        exchange: bytes.split_off(..exchange_len.into())?,
        routing_key: bytes.split_off(..key_len.into())?,
        properties: bytes.split_off(..properties_len as usize)?,
        body: Body::Inline(&[]),
    })
}

#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
