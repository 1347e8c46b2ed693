use std::time::Duration;

use leveret_wire::ReplyCode;

/// Why a run could not start or finish. The text is one plain sentence for the user.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The settings make no sense, or would stall.
    #[error("{0}")]
    Settings(String),
    #[error("cannot reach the broker at {address}: {reason}")]
    Unreachable { address: String, reason: String },
    /// The broker closed a connection or a channel, and gave this reason.
    #[error("the broker refused: {code} {text}")]
    Refused { code: u16, text: String },
    #[error("the broker confirmed nothing for {0:?}")]
    Unconfirmed(Duration),
    #[error("stopped while declaring queues, before anything was sent")]
    Stopped,
    /// This machine denied a thread, a socket or a file.
    #[error("{0}")]
    System(String),
}

impl Error {
    /// Whether the broker is away, so that another node of its cluster may do better.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Unconfirmed(_) => true,
            Self::Refused { code, .. } => *code == ReplyCode::ConnectionForced as u16,
            Self::Settings(_) | Self::Stopped | Self::System(_) => false,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::System(error.to_string())
    }
}
