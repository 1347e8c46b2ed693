//! The proof that a journal batch was synced, which is kept outside the journal's own files.

use super::{DiskField, DiskFrame, DiskFrameKind, JournalFile, MAX_NUMBER, take, take_number};

/// Without a seal, a last batch that was damaged or cut off would pass for an unfinished write.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct Seal {
    pub salt: u64,
    /// The batches numbered below this have been synced.
    pub synced: u64,
    /// Which of the two journal files holds the last of those batches, and where that batch ends.
    pub file: JournalFile,
    pub end: u64,
}

impl Seal {
    pub fn encode(self) -> DiskFrame {
        let mut frame = DiskFrame::empty(DiskFrameKind::Seal, [self.salt, self.synced, self.synced]);
        (self.file as u8).put(&mut frame.payload.bytes);
        self.end.put(&mut frame.payload.bytes);
        frame
    }

    pub fn decode(frame: DiskFrame) -> Option<Self> {
        let DiskFrame { kind: DiskFrameKind::Seal, label: [salt, synced @ ..MAX_NUMBER, _], payload, .. } =
            frame
        else {
            return None;
        };
        let rest = &mut &payload.bytes[..];
        Some(Self { salt, synced, file: JournalFile::from_number(take(rest)?)?, end: take_number(rest)? })
    }
}
