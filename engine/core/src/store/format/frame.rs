//! The checksummed unit that every file is made of.

use std::sync::Arc;

use bytes::Bytes;

use super::{DiskField, VERSION, take};
use crate::store::values::Payload;

const MAGIC: &[u8] = b"LVRT";

/// What a frame holds, and so what its label means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum DiskFrameKind {
    /// `[epoch, shards, 0]`
    Manifest = 1,
    /// `[salt, first batch to replay, flags]`
    Index = 2,
    /// `[queue, serial and priority, first number]`
    Block = 3,
    /// `[salt, number, batches synced before it was written]`
    JournalBatch = 4,
    /// Labelled as the next batch would be. It shows that the batch before was synced.
    Seal = 5,
    /// The last frame of a checkpoint whose shard has replicas. It is encoded as a journal batch, and has no label.
    Replicas = 6,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct DiskHeader {
    pub kind: DiskFrameKind,
    pub label: [u64; 3],
    /// Of the whole frame.
    pub len: usize,
    checksum: u32,
}

impl DiskHeader {
    pub const LEN: usize = 48;

    /// The version that `bytes` claim, whether or not they are intact.
    pub fn version(bytes: &[u8]) -> Option<u16> {
        take(&mut bytes.strip_prefix(MAGIC)?)
    }

    pub fn is_intact(bytes: &[u8]) -> bool {
        let split = bytes.get(..Self::LEN).and_then(<[u8]>::split_last_chunk);
        split.is_some_and(|(fields, checksum)| crc32fast::hash(fields) == u32::from_le_bytes(*checksum))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let fields = &mut bytes.strip_prefix(MAGIC)?;
        if !(1..=VERSION).contains(&take(fields)?) || !Self::is_intact(bytes) {
            return None;
        }
        let code: u16 = take(fields)?;
        let kinds = [
            DiskFrameKind::Manifest,
            DiskFrameKind::Index,
            DiskFrameKind::Block,
            DiskFrameKind::JournalBatch,
            DiskFrameKind::Seal,
            DiskFrameKind::Replicas,
        ];
        Some(Self {
            kind: kinds.into_iter().find(|&kind| kind as u16 == code)?,
            label: [take(fields)?, take(fields)?, take(fields)?],
            len: take::<u64>(fields)?.try_into().ok()?,
            checksum: take(fields)?,
        })
    }
}

#[derive(Debug)]
pub(in crate::store) struct DiskFrame {
    pub kind: DiskFrameKind,
    pub label: [u64; 3],
    pub payload: Payload,
    /// In order. A frame that has been read has none, since they have become part of its payload.
    pub splices: Vec<Splice>,
}

/// Bytes that belong at an offset of a payload's own, and are written from where they are instead of being copied in.
#[derive(Debug)]
pub(in crate::store) struct Splice {
    pub offset: usize,
    pub bytes: Bytes,
}

impl DiskFrame {
    pub fn new(kind: DiskFrameKind, label: [u64; 3], payload: Payload) -> Self {
        Self { kind, label, payload, splices: Vec::new() }
    }

    pub fn empty(kind: DiskFrameKind, label: [u64; 3]) -> Self {
        Self::new(kind, label, Payload::default())
    }

    fn head_len(&self) -> usize {
        DiskHeader::LEN + size_of::<u32>() * (1 + self.payload.shared.len())
    }

    pub fn len(&self) -> usize {
        self.head_len() + self.tail().map(<[u8]>::len).sum::<usize>()
    }

    /// The header and the table of body lengths. [`Self::tail`] follows it.
    pub fn head(&self) -> Vec<u8> {
        let mut table = Vec::with_capacity(self.head_len());
        (self.payload.shared.len() as u32).put(&mut table);
        self.payload.shared.iter().for_each(|body| (body.len() as u32).put(&mut table));
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&table);
        self.tail().for_each(|part| checksum.update(part));

        let mut head = Vec::with_capacity(self.head_len());
        head.extend_from_slice(MAGIC);
        VERSION.put(&mut head);
        (self.kind as u16).put(&mut head);
        self.label.iter().for_each(|word| word.put(&mut head));
        (self.len() as u64).put(&mut head);
        checksum.finalize().put(&mut head);
        crc32fast::hash(&head).put(&mut head);
        head.append(&mut table);
        head
    }

    pub fn tail(&self) -> impl Iterator<Item = &[u8]> {
        let (Payload { bytes, shared }, mut start) = (&self.payload, 0);
        let spliced = self.splices.iter().flat_map(move |splice| {
            [&bytes[std::mem::replace(&mut start, splice.offset)..splice.offset], &splice.bytes[..]]
        });
        let rest = &bytes[self.splices.last().map_or(0, |splice| splice.offset)..];
        spliced.chain([rest]).chain(shared.iter().map(|body| &body[..]))
    }

    /// The frame at the start of `bytes`, if it is whole and intact.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let DiskHeader { kind, label, len, checksum } = DiskHeader::decode(bytes)?;
        let mut rest = bytes.get(DiskHeader::LEN..len)?;
        if crc32fast::hash(rest) != checksum {
            return None;
        }
        let mut body_lens = Vec::new();
        for _ in 0..take::<u32>(&mut rest)? {
            body_lens.push(take::<u32>(&mut rest)? as usize);
        }
        let content_len = rest.len().checked_sub(body_lens.iter().sum())?;
        let mut payload = Payload { bytes: rest.split_off(..content_len)?.to_vec(), shared: Vec::new() };
        for len in body_lens {
            payload.shared.push(Arc::new(rest.split_off(..len)?.to_vec()));
        }
        Some(Self::new(kind, label, payload))
    }
}
