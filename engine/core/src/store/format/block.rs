//! A block in a segment or a checkpoint: which positions it holds, then their records.

use super::{DiskField, DiskFrame, DiskFrameKind, MAX_NUMBER, take};
use crate::store::values::{Bits, LaneName, Page, Payload, Seq};

#[derive(Debug)]
pub(in crate::store) struct StoredBlock {
    pub lane: LaneName,
    pub first: Seq,
    pub positions: Bits,
    pub page: Page,
}

impl StoredBlock {
    /// Only the messages at `positions` are written, so a block shrinks each time that it moves.
    pub fn encode(lane: LaneName, first: Seq, positions: &Bits, page: &Page) -> DiskFrame {
        let mut payload = Payload::default();
        positions.put(&mut payload.bytes);
        if usize::from(positions.len()) == page.span() {
            payload.bytes.extend_from_slice(&page.payload().bytes);
            payload.shared.clone_from(&page.payload().shared);
        } else {
            for at in positions.iter() {
                page.get(at).encode(&mut payload.bytes, &mut payload.shared);
            }
        }
        DiskFrame::new(DiskFrameKind::Block, [lane.queue.0, lane.number(), first], payload)
    }

    pub fn decode(frame: DiskFrame) -> Option<Self> {
        let DiskFrame {
            kind: DiskFrameKind::Block,
            label: [queue, number, first @ ..MAX_NUMBER],
            mut payload,
            ..
        } = frame
        else {
            return None;
        };
        let mut rest = &payload.bytes[..];
        let positions: Bits = take(&mut rest)?;
        payload.bytes.drain(..payload.bytes.len() - rest.len());
        let lane = LaneName::numbered(queue, number);
        Some(Self { lane, first, page: Page::index(payload, &positions)?, positions })
    }
}
