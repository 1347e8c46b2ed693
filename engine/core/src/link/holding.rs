//! What a holder has of a replicated queue, as its stand-in describes that to a new leader.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Subscription;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub role: HolderRole,
    /// The number that its next delivery will have.
    pub next_number: u64,
    /// Its unsettled deliveries, in order.
    pub claims: Vec<Claim>,
}

impl Holding {
    pub fn is_well_formed(&self) -> bool {
        let numbers = self.claims.iter().map(|claim| claim.number).chain([self.next_number, 1 << 60]);
        let role_is_well_formed = match &self.role {
            HolderRole::Consumer { subscription, .. } => subscription.is_well_formed(),
            HolderRole::Getter { .. } => true,
        };
        role_is_well_formed && numbers.is_sorted_by(|a, b| a < b)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum HolderRole {
    /// `serial` orders the queue's consumers by arrival, whichever leader they came to.
    Consumer {
        subscription: Box<Subscription>,
        serial: u64,
        is_subscribed: bool,
    },
    Getter {
        auto_ack: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub number: u64,
    /// The queue's name for the message, which is the same on every replica.
    pub name: u64,
    pub body_size: u32,
    pub held_for: Duration,
}

impl Claim {
    /// No message has this name.
    pub const NO_MESSAGE: u64 = u64::MAX;
}
