//! A queue's answers as they cross a link.

use leveret_wire::ReplyCode;
use serde::{Deserialize, Serialize};

use crate::link::Answer;

/// A `Name` is what the next leader of a replicated queue would know a consumer or a message by. Other queues give none.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply<'a, Name = ()> {
    Counts {
        messages: u64,
        consumers: u32,
    },
    Subscribed(Name),
    Cancelled,
    /// With one message.
    Got {
        name: Name,
        redelivered: bool,
        remaining: u64,
    },
    Empty,
    Purged(u64),
    Deleting {
        messages: u64,
    },
    Error(Refusal, &'a str),
}

impl<'a, Name> Reply<'a, Name> {
    /// For an answer that an open queue has given. `name` is used only in the answer to a consume or a get.
    pub fn of(answer: &'a Answer, name: Name) -> Self {
        match *answer {
            Answer::Counts { messages, consumers } => Self::Counts { messages, consumers },
            Answer::Subscribed(_) => Self::Subscribed(name),
            Answer::Cancelled => Self::Cancelled,
            Answer::Got { redelivered, remaining, .. } => Self::Got { name, redelivered, remaining },
            Answer::Empty => Self::Empty,
            Answer::Purged(count) => Self::Purged(count),
            Answer::Deleting { messages, .. } => Self::Deleting { messages },
            Answer::Error(ref error) => Self::Error(Refusal::of(error.code), &error.detail),
            Answer::Fenced | Answer::Applied | Answer::Gone | Answer::Probed { .. } => {
                unreachable!("an open queue gives no such answer")
            }
        }
    }
}

/// The errors with which a queue can answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    AccessRefused,
    PreconditionFailed,
}

impl Refusal {
    fn of(code: ReplyCode) -> Self {
        if code == ReplyCode::AccessRefused { Self::AccessRefused } else { Self::PreconditionFailed }
    }

    pub fn code(self) -> ReplyCode {
        match self {
            Self::AccessRefused => ReplyCode::AccessRefused,
            Self::PreconditionFailed => ReplyCode::PreconditionFailed,
        }
    }
}
