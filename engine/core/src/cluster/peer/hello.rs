//! Who a node says it is, and whom it will talk to.

use std::sync::Arc;

use super::DownCause;
use crate::types::{ClusterId, NodeId};

/// The oldest and the newest version that this release speaks, of all that nodes say to each other.
const VERSIONS: [u16; 2] = [1, 1];
/// The longest that a node's name or address may be.
pub const MAX_NAME_BYTES: usize = u8::MAX as usize;

/// Control talks only to control, and a shard only to a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    Control = 1,
    Shard = 2,
    /// Not a link: the engine's stream for the management API's questions.
    Calls = 3,
}

impl Purpose {
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::Control, Self::Shard, Self::Calls].into_iter().find(|&purpose| purpose as u8 == code)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// `None` until the node has founded or joined a cluster.
    pub cluster: Option<ClusterId>,
    pub node: Option<NodeId>,
    pub name: Arc<str>,
    /// Where the others reach it.
    pub address: Arc<str>,
    /// Tells this run of the node from its earlier ones.
    pub start: u64,
}

impl Identity {
    pub(super) fn accepts(&self, peer: &Self, purpose: Purpose) -> Result<(), DownCause> {
        if self.is_same_run(peer) {
            return Err(DownCause::Myself);
        }
        if self.cluster.zip(peer.cluster).is_some_and(|(ours, theirs)| ours != theirs) {
            return Err(DownCause::OtherCluster);
        }
        if self.name == peer.name {
            return Err(DownCause::SameName(Arc::clone(&self.name)));
        }
        match [self, peer].into_iter().find(|end| end.cluster.is_none() || end.node.is_none()) {
            Some(end) if purpose == Purpose::Shard => Err(DownCause::NotMember(Arc::clone(&end.name))),
            _ => Ok(()),
        }
    }

    /// Whether this only adds to what the same node said before.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        (self.name == earlier.name && self.address == earlier.address)
            && earlier.cluster.is_none_or(|cluster| self.cluster == Some(cluster))
            && earlier.node.is_none_or(|node| self.node == Some(node))
    }

    fn is_same_run(&self, other: &Self) -> bool {
        self.name == other.name && self.address == other.address && self.start == other.start
    }
}

#[derive(Debug)]
pub(super) struct Hello {
    pub purpose: Purpose,
    pub from: Identity,
    /// The node that was dialled. Any other refuses a shard's link, so frames may follow the hello at once.
    pub to: Option<NodeId>,
}

impl Hello {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Identity { cluster, node, name, address, start } = &self.from;
        out.extend(VERSIONS.into_iter().flat_map(u16::to_le_bytes));
        out.push(self.purpose as u8);
        put_optional(out, cluster.map(|cluster| cluster.0.to_le_bytes()));
        put_optional(out, node.map(|node| node.0.to_le_bytes()));
        put_optional(out, self.to.map(|node| node.0.to_le_bytes()));
        out.extend(start.to_le_bytes());
        for text in [name, address] {
            out.push(text.len().try_into().expect("names and addresses are checked at the start"));
            out.extend(text.as_bytes());
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DownCause> {
        const MALFORMED: DownCause = DownCause::Invalid("its hello is malformed");
        let mut fields = Fields(bytes);
        let mut version = || fields.array().map(u16::from_le_bytes).ok_or(MALFORMED);
        let (oldest, newest) = (version()?, version()?);
        if oldest > VERSIONS[1] || newest < VERSIONS[0] {
            return Err(DownCause::OtherVersion);
        }
        // A later version may add fields at the end.
        fields.hello().filter(|_| fields.0.is_empty() || newest > VERSIONS[1]).ok_or(MALFORMED)
    }
}

fn put_optional<const N: usize>(out: &mut Vec<u8>, value: Option<[u8; N]>) {
    out.push(value.is_some().into());
    out.extend(value.into_iter().flatten());
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn hello(&mut self) -> Option<Hello> {
        let [code] = self.array()?;
        let purpose = Purpose::from_code(code)?;
        let cluster = self.optional()?.map(u128::from_le_bytes).map(ClusterId);
        let node = self.optional()?.map(u64::from_le_bytes).map(NodeId);
        let to = self.optional()?.map(u64::from_le_bytes).map(NodeId);
        let start = u64::from_le_bytes(self.array()?);
        let (name, address) = (self.text()?, self.text()?);
        Some(Hello { purpose, from: Identity { cluster, node, name, address, start }, to })
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn optional<const N: usize>(&mut self) -> Option<Option<[u8; N]>> {
        match self.array()? {
            [0] => Some(None),
            [1] => self.array().map(Some),
            _ => None,
        }
    }

    /// Names and addresses go into log lines, so they may hold no control character.
    fn text(&mut self) -> Option<Arc<str>> {
        let [length] = self.array()?;
        let text = str::from_utf8(self.0.split_off(..usize::from(length))?).ok()?;
        (!text.is_empty() && !text.contains(char::is_control)).then(|| text.into())
    }
}
