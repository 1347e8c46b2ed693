//! Ways to damage a directory. Offsets in a frame are those of `docs/storage.md`.

use std::ops::Range;

use arbitrary::Arbitrary;

use super::directory::DirectoryImage;

const MAGIC: &[u8] = b"LVRT";
const LENGTH: Range<usize> = 32..40;
const CONTENT_CHECKSUM: Range<usize> = 40..44;
const HEADER_CHECKSUM: Range<usize> = 44..48;
const HEADER_LEN: usize = HEADER_CHECKSUM.end;

/// Here and below, a number that picks one of several things wraps round.
#[derive(Arbitrary, Clone, Debug)]
pub struct Edit {
    pub file: u8,
    pub change: FileChange,
}

#[derive(Arbitrary, Clone, Debug)]
pub enum FileChange {
    Remove,
    Truncate(u16),
    Scribble {
        at: u16,
        patch: Patch,
    },
    /// Patches one frame, and makes its checksums right again.
    Forge {
        frame: u8,
        at: u16,
        patch: Patch,
    },
    /// Cuts or pads one frame, and makes its length and checksums right again.
    Resize {
        frame: u8,
        by: i8,
    },
    CopyOver(u8),
    /// Puts this number in place of one of those in the file's name.
    Rename {
        part: u8,
        number: u16,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Patch {
    Add(i8),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
}

impl Edit {
    /// Whether the damage is of a kind that checksums and labels are meant to catch.
    pub fn is_accident(&self) -> bool {
        matches!(self.change, FileChange::Remove | FileChange::Truncate(_) | FileChange::Scribble { .. })
    }

    pub fn apply(&self, files: &mut DirectoryImage) -> Option<()> {
        let name = pick(files.keys(), self.file)?.clone();
        let bytes = files.get_mut(&name)?;
        match self.change {
            FileChange::Remove => _ = files.remove(&name),
            FileChange::Truncate(len) => bytes.truncate(usize::from(len).checked_rem(bytes.len())?),
            FileChange::Scribble { at, patch } => patch.apply(bytes, at)?,
            FileChange::Forge { frame, at, patch } => {
                let frame = pick(frames_in(bytes).into_iter(), frame)?;
                patch.apply(&mut bytes[frame.clone()], at)?;
                seal(&mut bytes[frame.start..]);
            }
            FileChange::Resize { frame, by } => {
                let frame = pick(frames_in(bytes).into_iter(), frame)?;
                let mut resized = bytes[frame.clone()].to_vec();
                let len = frame.len().saturating_add_signed(by.into()).max(HEADER_LEN);
                resized.resize(len, 0);
                resized[LENGTH].copy_from_slice(&(len as u64).to_le_bytes());
                seal(&mut resized);
                bytes.splice(frame, resized);
            }
            FileChange::CopyOver(other) => {
                let bytes = bytes.clone();
                *pick(files.values_mut(), other)? = bytes;
            }
            FileChange::Rename { part, number } => {
                let mut parts: Vec<_> = name.split('-').map(String::from).collect();
                *pick(parts.iter_mut().skip(1), part)? = number.to_string();
                let bytes = files.remove(&name)?;
                files.insert(parts.join("-"), bytes);
            }
        }
        Some(())
    }
}

impl Patch {
    pub(crate) fn apply(self, bytes: &mut [u8], at: u16) -> Option<()> {
        let at = usize::from(at).checked_rem(bytes.len())?;
        let (value, width) = match self {
            Self::Add(by) => (bytes[at].wrapping_add_signed(by).into(), 1),
            Self::U8(value) => (value.into(), 1),
            Self::U16(value) => (value.into(), 2),
            Self::U32(value) => (value.into(), 4),
            Self::U64(value) => (value, 8),
        };
        bytes.get_mut(at..at + width)?.copy_from_slice(&value.to_le_bytes()[..width]);
        Some(())
    }
}

pub(crate) fn pick<T>(mut choices: impl ExactSizeIterator<Item = T>, number: u8) -> Option<T> {
    choices.nth(usize::from(number).checked_rem(choices.len())?)
}

fn frames_in(bytes: &[u8]) -> Vec<Range<usize>> {
    let starts = bytes.windows(HEADER_LEN).enumerate().filter(|(_, header)| header.starts_with(MAGIC));
    starts.map(|(start, _)| start..start + frame_len(&bytes[start..])).collect()
}

/// What the header at the start of `bytes` claims, as far as that can be.
fn frame_len(bytes: &[u8]) -> usize {
    (u64::from_le_bytes(bytes[LENGTH].try_into().unwrap()) as usize).clamp(HEADER_LEN, bytes.len())
}

fn seal(bytes: &mut [u8]) {
    let content = crc32fast::hash(&bytes[HEADER_LEN..frame_len(bytes)]);
    bytes[CONTENT_CHECKSUM].copy_from_slice(&content.to_le_bytes());
    let header = crc32fast::hash(&bytes[..HEADER_CHECKSUM.start]);
    bytes[HEADER_CHECKSUM].copy_from_slice(&header.to_le_bytes());
}
