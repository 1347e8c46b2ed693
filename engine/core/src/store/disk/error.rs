//! Why the store cannot go on.

use std::io;

use crate::store::format::VERSION;

const EIO: i32 = 5;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("{path} is damaged at byte {offset}; `leveret repair` sets the damage aside and keeps the rest")]
    Damaged { path: String, offset: u64 },
    #[error("{path} is missing; put it back, or run `leveret repair` to go on without it")]
    Missing { path: String },
    #[error(
        "{path} holds {messages} message(s) of {queues} queue(s) that topology.redb neither has nor records as \
         deleted, so that file is older than the messages or comes from another broker; put the right one \
         back, or run `leveret repair` to set those messages aside"
    )]
    Orphaned { path: String, queues: usize, messages: u64 },
    #[error(
        "{path} has format version {version}, which is newer than this Leveret's {VERSION}; upgrade Leveret"
    )]
    Newer { path: String, version: u16 },
    #[error("there is no room on the disk for {path}; free some space")]
    Full { path: String },
    /// The device itself has failed the read, as it does for a bad sector.
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: String },
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: String, cause: String },
}

impl StoreError {
    pub(super) fn io(action: &'static str, path: String, error: &io::Error) -> Self {
        match error.kind() {
            // A failed sync is final whatever its cause: the kernel may have dropped the pages.
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded if action != "sync" => {
                Self::Full { path }
            }
            io::ErrorKind::NotFound if action == "read" => Self::Missing { path },
            _ if action == "read" && error.raw_os_error() == Some(EIO) => {
                Self::Unreadable { path, cause: error.to_string() }
            }
            _ => Self::Io { action, path, cause: error.to_string() },
        }
    }

    /// What is wrong, without the remedy that an operator would need.
    pub(crate) fn fault(&self) -> String {
        let text = self.to_string();
        text.rsplit_once("; ").map_or(&*text, |(fault, _)| fault).into()
    }

    /// Whether `leveret repair` is the remedy.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. } | Self::Orphaned { .. })
    }
}
