//! The bytes of a block, while they are in memory.

use std::ops::Range;
use std::sync::Arc;

use super::bits::Bits;
use crate::types::{Body, Message, Record, RecordBuf, RecordIter, SharedBody};

/// A page takes no record that would carry it past this, unless it is empty.
pub(in crate::store) const PAGE_BYTES: usize = 64 << 10;
pub(in crate::store) const SMALLEST_PAGE: usize = 128;

/// Encoded bytes, and the large bodies that the records among them refer to by index.
#[derive(Clone, Debug, Default)]
pub(in crate::store) struct Payload {
    pub bytes: Vec<u8>,
    pub shared: Vec<SharedBody>,
}

impl Payload {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.shared.clear();
    }
}

#[derive(Debug, Default)]
pub(in crate::store) struct Page {
    payload: Payload,
    /// Where the record at each position starts.
    offsets: Vec<u16>,
    /// The position that each shared body belongs to.
    shared_positions: Vec<u16>,
    shared_bytes: usize,
}

impl Page {
    /// Finds where each record starts. `None` unless `payload` is exactly one record for each of `positions`.
    pub fn index(payload: Payload, positions: &Bits) -> Option<Self> {
        let mut page = Self { offsets: Vec::with_capacity(positions.len().into()), ..Self::default() };
        let mut rest = &payload.bytes[..];
        for at in positions.iter() {
            let offset = u16::try_from(payload.bytes.len() - rest.len()).ok()?;
            let is_next = |body| {
                payload.shared.get(page.shared_positions.len()).is_some_and(|next| Arc::ptr_eq(next, body))
            };
            let record = Record::decode(&mut rest, &payload.shared)
                .filter(|record| record.is_whole() && record.shared_body().is_none_or(is_next))?;
            page.place(at, offset, record.shared_body().map(|body| body.len()));
        }
        let is_all_used = rest.is_empty() && page.shared_positions.len() == payload.shared.len();
        is_all_used.then_some(Self { payload, ..page })
    }

    /// How many positions it has records or gaps for.
    pub fn span(&self) -> usize {
        self.offsets.len()
    }

    /// What `message` adds to a page's own bytes.
    #[inline]
    pub fn record_len(message: Record) -> usize {
        let body = message.body_len();
        if has_large_body(message) { message.size() - body + size_of::<u32>() } else { message.size() }
    }

    /// Whether `message` can be pushed with no change to [`Self::footprint`] worth counting.
    #[inline]
    pub fn has_spare_room(&self, message: Record) -> bool {
        let bytes = &self.payload.bytes;
        !has_large_body(message) && bytes.len() + message.size() <= bytes.capacity().min(PAGE_BYTES)
    }

    /// Whether `message` fits, if the page grows.
    pub fn can_push(&self, message: Record) -> bool {
        self.inline_len() == 0 || self.inline_len() + Self::record_len(message) <= PAGE_BYTES
    }

    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Its size without the shared bodies.
    pub fn inline_len(&self) -> usize {
        self.payload.bytes.len()
    }

    pub fn capacity(&self) -> usize {
        self.payload.bytes.capacity()
    }

    /// Its size with every live body inline.
    pub fn len(&self) -> usize {
        self.payload.bytes.len() + self.shared_bytes
    }

    /// How much memory it keeps in use.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.payload.bytes.capacity()
            + size_of::<u16>() * self.offsets.capacity()
            + self.shared_bytes
    }

    /// Capacities are powers of two, so that the cache can reuse the page.
    fn reserve(&mut self, additional: usize) {
        let bytes = &mut self.payload.bytes;
        let needed = bytes.len() + additional;
        let capacity = needed.next_power_of_two().clamp(SMALLEST_PAGE, PAGE_BYTES).max(needed);
        bytes.reserve_exact(capacity - bytes.len());
    }

    /// For a message that [`Self::has_spare_room`] for, at the next position.
    #[inline]
    pub fn push_small(&mut self, message: Record) {
        self.offsets.push(self.payload.bytes.len() as u16);
        message.encode(&mut self.payload.bytes, &mut self.payload.shared);
    }

    /// Adds a message at any position beyond the last, growing the page if need be.
    pub fn push(&mut self, at: u16, message: Record) {
        self.reserve(Self::record_len(message));
        self.place(at, self.payload.bytes.len() as u16, has_large_body(message).then(|| message.body_len()));
        let Payload { bytes, shared } = &mut self.payload;
        match message.body() {
            // A large body is kept apart from the page, so that it can be freed as soon as it is settled.
            Body::Inline(body) if has_large_body(message) => {
                let body = Body::Shared(&Arc::new(body.to_vec()));
                RecordBuf::from(Message { body, ..message.message() }).record().encode(bytes, shared);
            }
            _ => message.encode(bytes, shared),
        }
    }

    /// Notes that the record for position `at` starts at `offset`.
    fn place(&mut self, at: u16, offset: u16, shared_len: Option<usize>) {
        self.offsets.resize(usize::from(at) + 1, offset);
        if let Some(len) = shared_len {
            self.shared_positions.push(at);
            self.shared_bytes += len;
        }
    }

    pub fn get(&self, at: u16) -> Record<'_> {
        self.records_from(at).next().expect("a page holds whole records")
    }

    #[inline]
    pub fn records_from(&self, at: u16) -> RecordIter<'_> {
        RecordIter::new(&self.payload.bytes[self.offsets[usize::from(at)].into()..], &self.payload.shared)
    }

    #[inline]
    pub fn has_shared_bodies(&self) -> bool {
        self.shared_bytes > 0
    }

    /// Lets go of the shared bodies at `positions`, leaving `nothing` in their place.
    pub fn release(&mut self, positions: Range<u16>, nothing: &SharedBody) {
        let index = |at| self.shared_positions.partition_point(|&position| position < at);
        for body in &mut self.payload.shared[index(positions.start)..index(positions.end)] {
            self.shared_bytes -= body.len();
            *body = Arc::clone(nothing);
        }
    }

    pub fn clear(&mut self) {
        self.payload.clear();
        self.offsets.clear();
        self.shared_positions.clear();
        self.shared_bytes = 0;
    }
}

/// Whether a page keeps the body apart, rather than in the record.
#[inline]
fn has_large_body(message: Record) -> bool {
    message.shared_body().is_some() || message.body_len() >= Message::SHARE_FROM
}
