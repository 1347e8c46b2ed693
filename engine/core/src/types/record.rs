//! The one layout that a message has in batches, in queues and on disk, so that passing it on is one copy.
//!
//! A record is, in little-endian order:
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | flags |
//! | 1 | priority |
//! | 1, 1 | lengths of the exchange name and the routing key |
//! | 4, 4 | lengths of the properties and the body |
//! | 8 | when it was published |
//! | 8 | when it expires, if it does |
//! | | exchange name, routing key, properties |
//! | | the body, or 4 bytes of index into a list of shared bodies |

use std::ops::Range;
use std::sync::Arc;

use super::{Body, Message, MessageFlags, SharedBody, WallTime, same_bytes};

const PROPERTIES_LEN: Range<usize> = 4..8;
const BODY_LEN: Range<usize> = 8..12;
const PUBLISHED: Range<usize> = 12..20;
const EXPIRES: Range<usize> = 20..28;
const FIXED: usize = PUBLISHED.end;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// All of it, but for a shared body and its index.
    bytes: &'a [u8],
    shared: Option<&'a SharedBody>,
}

impl<'a> Record<'a> {
    /// Reads the record at the start of `bytes`, and moves `bytes` past it. `None` if there is no whole one.
    #[inline]
    pub fn decode(bytes: &mut &'a [u8], shared: &'a [SharedBody]) -> Option<Self> {
        let fixed = Self { bytes: bytes.get(..FIXED)?, shared: None };
        if !fixed.flags().has(MessageFlags::SHARED) {
            return Some(Self {
                bytes: bytes.split_off(..fixed.head_len() + fixed.body_len())?,
                shared: None,
            });
        }
        let head = bytes.split_off(..fixed.head_len())?;
        let index = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
        Some(Self { bytes: head, shared: Some(shared.get(index as usize)?) })
    }

    /// Whether its body is as long as it says. A shared one from a file might not be.
    pub fn is_whole(self) -> bool {
        self.body().len() == self.body_len()
    }

    /// Appends the record to `bytes`, and a shared body to `shared`.
    #[inline(always)]
    pub fn encode(self, bytes: &mut Vec<u8>, shared: &mut Vec<SharedBody>) {
        bytes.extend_from_slice(self.bytes);
        if let Some(body) = self.shared {
            bytes.extend_from_slice(&(shared.len() as u32).to_le_bytes());
            shared.push(Arc::clone(body));
        }
    }

    /// Appends the record with its body, even if that is shared.
    #[inline]
    pub fn encode_inline(self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        bytes.extend_from_slice(self.bytes);
        if let Some(body) = self.shared {
            bytes[start] = self.flags().with(MessageFlags::SHARED, false).0;
            bytes.extend_from_slice(body);
        }
    }

    #[inline]
    fn field<const N: usize>(self, range: Range<usize>) -> [u8; N] {
        self.bytes[range].try_into().expect("the range has that length")
    }

    #[inline]
    pub fn flags(self) -> MessageFlags {
        MessageFlags(self.bytes[0])
    }

    #[inline]
    pub fn is_persistent(self) -> bool {
        self.flags().has(MessageFlags::PERSISTENT)
    }

    #[inline]
    pub fn is_lost(self) -> bool {
        self.flags().has(MessageFlags::LOST)
    }

    #[inline]
    pub fn priority(self) -> u8 {
        self.bytes[1]
    }

    #[inline]
    pub fn published(self) -> WallTime {
        WallTime(u64::from_le_bytes(self.field(PUBLISHED)))
    }

    #[inline]
    pub fn expires(self) -> Option<WallTime> {
        self.flags().has(MessageFlags::EXPIRES).then(|| WallTime(u64::from_le_bytes(self.field(EXPIRES))))
    }

    #[inline]
    pub fn body_len(self) -> usize {
        u32::from_le_bytes(self.field(BODY_LEN)) as usize
    }

    #[inline]
    pub fn shared_body(self) -> Option<&'a SharedBody> {
        self.shared
    }

    #[inline]
    pub fn body(self) -> Body<'a> {
        self.shared
            .map_or_else(|| Body::Inline(&self.bytes[self.bytes.len() - self.body_len()..]), Body::Shared)
    }

    /// Its size with the body inline, which is also what it costs in memory.
    #[inline]
    pub fn size(self) -> usize {
        self.bytes.len() + self.shared.map_or(0, |body| body.len())
    }

    /// Its body, if that is inline and the two records differ in nothing else.
    #[inline]
    pub fn body_if_like(self, other: Self) -> Option<&'a [u8]> {
        let other_head = other.bytes.get(..other.bytes.len().checked_sub(other.body_len())?)?;
        let (head, body) = self.bytes.split_at_checked(other_head.len())?;
        (other.shared.is_none() && same_bytes(head, other_head)).then_some(body)
    }

    /// Where the exchange name, the routing key, the properties and the body start.
    #[inline]
    fn offsets(self) -> [usize; 4] {
        let exchange = if self.flags().has(MessageFlags::EXPIRES) { EXPIRES.end } else { FIXED };
        let routing_key = exchange + usize::from(self.bytes[2]);
        let properties = routing_key + usize::from(self.bytes[3]);
        [
            exchange,
            routing_key,
            properties,
            properties + u32::from_le_bytes(self.field(PROPERTIES_LEN)) as usize,
        ]
    }

    #[inline]
    fn head_len(self) -> usize {
        self.offsets()[3]
    }

    #[inline]
    pub fn message(self) -> Message<'a> {
        let [exchange, routing_key, properties, body] = self.offsets();
        Message {
            flags: self.flags(),
            priority: self.priority(),
            published: self.published(),
            expires: self.expires(),
            exchange: &self.bytes[exchange..routing_key],
            routing_key: &self.bytes[routing_key..properties],
            properties: &self.bytes[properties..body],
            body: self.shared.map_or_else(|| Body::Inline(&self.bytes[body..]), Body::Shared),
        }
    }
}

/// A record whose body is still where it arrived, so that it is copied only once, into a [`RecordList`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct SplitRecord<'a> {
    head: &'a [u8],
    body: Body<'a>,
}

impl<'a> SplitRecord<'a> {
    /// As [`Record::size`].
    #[inline]
    pub fn size(self) -> usize {
        self.head.len() + self.body.len()
    }

    #[inline]
    pub fn body_len(self) -> usize {
        self.body.len()
    }

    #[inline]
    pub fn shared_len(self) -> usize {
        if let Body::Shared(body) = self.body { body.len() } else { 0 }
    }

    pub fn message(self) -> Message<'a> {
        Message { body: self.body, ..Record { bytes: self.head, shared: None }.message() }
    }
}

impl<'a> From<Record<'a>> for SplitRecord<'a> {
    fn from(record: Record<'a>) -> Self {
        Self { head: &record.bytes[..record.head_len()], body: record.body() }
    }
}

/// All of a record but its body, for any number of messages that differ only in that.
#[derive(Debug, Default)]
pub(crate) struct RecordHead(RecordBuf);

impl RecordHead {
    /// `write` is to set a message with an empty body.
    #[inline]
    pub fn set(&mut self, write: impl FnOnce(&mut RecordBuf)) {
        write(&mut self.0);
    }

    #[inline(always)]
    pub fn with_body<'a>(&'a mut self, body: Body<'a>) -> SplitRecord<'a> {
        let head = self.0.record();
        // Reading bytes that were written a moment ago, in smaller pieces, stalls the processor.
        if head.body_len() != body.len() || head.flags().has(MessageFlags::SHARED) != body.is_shared() {
            self.0.describe_body(body);
        }
        SplitRecord { head: &self.0.bytes, body }
    }
}

/// Where a record is put together. The default holds none yet.
#[derive(Clone, Debug, Default)]
pub struct RecordBuf {
    bytes: Vec<u8>,
    head_len: usize,
    shared: Option<SharedBody>,
}

impl RecordBuf {
    #[inline]
    pub fn record(&self) -> Record<'_> {
        Record { bytes: &self.bytes, shared: self.shared.as_ref() }
    }

    #[inline]
    pub fn set(&mut self, message: &Message) {
        let Message { flags, priority, published, expires, exchange, routing_key, properties, body } =
            *message;
        let flags = flags.with(MessageFlags::EXPIRES, expires.is_some());
        let mut fixed = [0; FIXED];
        fixed[..4].copy_from_slice(&[flags.0, priority, exchange.len() as u8, routing_key.len() as u8]);
        fixed[PROPERTIES_LEN].copy_from_slice(&(properties.len() as u32).to_le_bytes());
        fixed[PUBLISHED].copy_from_slice(&published.0.to_le_bytes());
        self.bytes.clear();
        self.bytes.extend_from_slice(&fixed);
        if let Some(expires) = expires {
            self.bytes.extend_from_slice(&expires.0.to_le_bytes());
        }
        self.bytes.extend_from_slice(exchange);
        self.bytes.extend_from_slice(routing_key);
        self.bytes.extend_from_slice(properties);
        self.head_len = self.bytes.len();
        self.set_body(body);
    }

    #[inline]
    pub fn set_body(&mut self, body: Body) {
        self.bytes.truncate(self.head_len);
        self.describe_body(body);
        match body {
            Body::Shared(body) => self.shared = Some(Arc::clone(body)),
            Body::Inline(body) => {
                self.shared = None;
                self.bytes.extend_from_slice(body);
            }
        }
    }

    #[inline]
    fn describe_body(&mut self, body: Body) {
        let fixed = &mut self.bytes[..FIXED];
        fixed[BODY_LEN].copy_from_slice(&(body.len() as u32).to_le_bytes());
        fixed[0] = MessageFlags(fixed[0]).with(MessageFlags::SHARED, body.is_shared()).0;
    }

    /// Lets go of a shared body, which a buffer that is kept for reuse would keep alive.
    #[inline]
    pub fn release(&mut self) {
        if self.shared.is_some() {
            self.set_body(Body::Inline(&[]));
        }
    }
}

impl From<Message<'_>> for RecordBuf {
    fn from(message: Message) -> Self {
        let mut buffer = Self::default();
        buffer.set(&message);
        buffer
    }
}

/// Owned records, one after another.
#[derive(Clone, Debug, Default)]
pub struct RecordList {
    bytes: Vec<u8>,
    shared: Vec<SharedBody>,
}

impl RecordList {
    #[inline]
    pub fn push(&mut self, record: Record) {
        record.encode(&mut self.bytes, &mut self.shared);
    }

    #[inline(always)]
    pub(crate) fn push_split(&mut self, SplitRecord { head, body }: SplitRecord) {
        match body {
            Body::Shared(body) => self.push(Record { bytes: head, shared: Some(body) }),
            Body::Inline(body) => {
                self.bytes.extend_from_slice(head);
                self.bytes.extend_from_slice(body);
            }
        }
    }

    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter::new(&self.bytes, &self.shared)
    }

    /// Empties the list, keeping up to `capacity` bytes for reuse.
    pub fn reset(&mut self, capacity: usize) {
        self.bytes.clear();
        self.bytes.shrink_to(capacity);
        self.shared.clear();
    }
}

/// Reads records that follow one another. A clone reads the same ones again.
#[derive(Clone, Debug)]
pub struct RecordIter<'a> {
    bytes: &'a [u8],
    shared: &'a [SharedBody],
}

impl<'a> RecordIter<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], shared: &'a [SharedBody]) -> Self {
        Self { bytes, shared }
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        Record::decode(&mut self.bytes, self.shared)
    }
}
