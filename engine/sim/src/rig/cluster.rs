//! Nodes whose links carry bytes at once, for cases that are scripted. A case can disturb the links between shards
//! apart from those between the nodes' controls.

use std::time::Duration;

use leveret_core::cluster::peer::{LinkId, Peers, StreamEffect};
use leveret_core::control::ClusterSettings;

use super::shards::ShardRig;

const TICK: Duration = Duration::from_millis(25);
const FORMS_WITHIN: Duration = Duration::from_secs(30);

/// What becomes of the links between a node's shards and those of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Sound,
    /// They stay open, and carry nothing.
    Silent,
    /// They are closed, and new ones are refused.
    Refused,
    /// They stay open, and carry only what this node sends.
    Deaf,
    /// Those that the other nodes dial are refused, and its own are sound.
    Undialable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Owner {
    node: usize,
    /// `None` for control.
    shard: Option<usize>,
}

type End = (Owner, LinkId);
pub type Tamper = Box<dyn FnMut(&mut Vec<u8>)>;

pub struct ClusterRig {
    pub nodes: Vec<ShardRig>,
    /// It sees, and may change, whatever one shard writes to another node.
    pub tamper: Option<Tamper>,
    /// The same for what control writes.
    pub tamper_with_control: Option<Tamper>,
    /// These two nodes are [silent](Reach::Silent) to each other alone.
    pub apart: Option<[usize; 2]>,
    /// What is written to this node's control waits, so that it falls behind the topology while its lease lasts.
    pub lagging: Option<usize>,
    /// The links that the first of these nodes dials to the second are [refused](Reach::Refused).
    pub refused: Option<[usize; 2]>,
    reach: Vec<Reach>,
    streams: Vec<[End; 2]>,
}

impl ClusterRig {
    /// Forms a cluster of nodes with so many shards each. `memory_limit` is each shard's.
    pub fn new(shards: &[usize], memory_limit: u64) -> Self {
        let mut rig = Self::of(shards.iter().map(|&it| ShardRig::for_cluster(it, memory_limit)).collect());
        while !rig.nodes.iter().all(|node| node.control.is_serving()) {
            assert!(Duration::from_nanos(rig.nodes[0].now.time.0) < FORMS_WITHIN, "no cluster has formed");
            rig.wait(TICK);
        }
        rig
    }

    /// Makes empty brokers the founders of a cluster, which forms as time passes.
    pub fn of(mut nodes: Vec<ShardRig>) -> Self {
        let count = nodes.len();
        nodes.iter_mut().enumerate().for_each(|(index, node)| node.join(Self::settings(index, count)));
        let reach = vec![Reach::Sound; count];
        Self {
            nodes,
            tamper: None,
            tamper_with_control: None,
            apart: None,
            refused: None,
            lagging: None,
            reach,
            streams: Vec::new(),
        }
    }

    /// Those of one of so many founders.
    pub fn settings(node: usize, founders: usize) -> ClusterSettings {
        ClusterSettings {
            name: format!("node{node}").into(),
            address: node.to_string().into(),
            peers: (0..founders).map(|peer| peer.to_string().into()).collect(),
            holds_data: false,
            batches: 0,
            seed: [node as u8; 32],
        }
    }

    /// It takes effect at the next run.
    pub fn set_reach(&mut self, node: usize, reach: Reach) {
        self.reach[node] = reach;
    }

    pub fn wait(&mut self, time: Duration) {
        for _ in 0..time.div_duration_f64(TICK).ceil() as u64 {
            self.nodes.iter_mut().for_each(|node| node.now = node.now + TICK);
            self.run();
        }
    }

    pub fn run(&mut self) {
        loop {
            self.nodes.iter_mut().for_each(ShardRig::run);
            let (opened_or_closed, carried) = (self.handle_effects(), self.carry());
            if !opened_or_closed && !carried {
                return;
            }
        }
    }

    fn peers(&mut self, owner: Owner) -> Option<&mut Peers> {
        let node = &mut self.nodes[owner.node];
        match owner.shard {
            Some(shard) => node.shards[shard].peers(),
            None => node.control.peers(),
        }
    }

    /// What becomes of the link that `one` dials to `other`, but for the direction in which it carries bytes.
    fn reach_between(&self, one: Owner, other: Owner) -> Reach {
        let disturbed = match [one.node, other.node].map(|node| self.reach[node]) {
            [Reach::Refused, _] | [_, Reach::Refused | Reach::Undialable] => Some(Reach::Refused),
            _ if self.refused == Some([one.node, other.node]) => Some(Reach::Refused),
            [Reach::Silent, _] | [_, Reach::Silent] => Some(Reach::Silent),
            _ => None,
        };
        let is_apart = self.apart.is_some_and(|pair| pair.contains(&one.node) && pair.contains(&other.node));
        disturbed.or(is_apart.then_some(Reach::Silent)).filter(|_| one.shard.is_some()).unwrap_or_default()
    }

    fn is_deaf(&self, owner: Owner) -> bool {
        owner.shard.is_some() && self.reach[owner.node] == Reach::Deaf
    }

    /// Returns whether there were any.
    fn handle_effects(&mut self) -> bool {
        let mut any = false;
        for node in 0..self.nodes.len() {
            for shard in (0..self.nodes[node].shards.len()).map(Some).chain([None]) {
                let owner = Owner { node, shard };
                while let Some(effect) = self.peers(owner).and_then(Peers::poll_effect) {
                    any = true;
                    match effect {
                        StreamEffect::Dial { link, address } => self.dial((owner, link), &address),
                        StreamEffect::Write(_) => {}
                        StreamEffect::Close(link) => {
                            self.close_where(|_, ends| ends.contains(&(owner, link)))
                        }
                    }
                }
            }
        }
        any
    }

    /// A shard's link is accepted by the other node's last shard.
    fn dial(&mut self, (from, link): End, address: &str) {
        let Some(node) = address.parse().ok().filter(|&node: &usize| node < self.nodes.len()) else {
            let now = self.nodes[from.node].now.time;
            return self.peers(from).unwrap().handle_closed(link, "no such host", now);
        };
        let to = Owner { node, shard: from.shard.map(|_| self.nodes[node].shards.len() - 1) };
        let now = self.nodes[node].now.time;
        match self.reach_between(from, to) {
            Reach::Silent => {}
            Reach::Sound if self.is_deaf(from) || self.is_deaf(to) => {}
            Reach::Sound if let Some(peers) = self.peers(to) => {
                let accepted = peers.accept(&from.node.to_string(), now);
                self.peers(from).unwrap().handle_connected(link, now);
                self.streams.push([(from, link), (to, accepted)]);
            }
            _ => self.peers(from).unwrap().handle_closed(link, "connection refused", now),
        }
    }

    fn close_where(&mut self, chosen: impl Fn(&Self, [End; 2]) -> bool) {
        while let Some(index) = self.streams.iter().position(|&ends| chosen(self, ends)) {
            for (owner, link) in self.streams.remove(index) {
                let now = self.nodes[owner.node].now.time;
                self.peers(owner).unwrap().handle_closed(link, "connection reset", now);
            }
        }
    }

    /// Returns whether any bytes moved.
    fn carry(&mut self) -> bool {
        let before = self.streams.len();
        self.close_where(|rig, [(one, _), (other, _)]| rig.reach_between(one, other) == Reach::Refused);
        let mut any = self.streams.len() < before;
        let directions: Vec<_> =
            self.streams.iter().flat_map(|&[one, other]| [[one, other], [other, one]]).collect();
        for [(from, out), (to, into)] in directions {
            let mut bytes = self.peers(from).unwrap().output(out).to_vec();
            let is_lagging = to.shard.is_none() && self.lagging == Some(to.node);
            if bytes.is_empty()
                || is_lagging
                || self.reach_between(from, to) == Reach::Silent
                || self.is_deaf(to)
            {
                continue;
            }
            any = true;
            self.peers(from).unwrap().handle_written(out, bytes.len());
            if let Some(tamper) =
                if from.shard.is_some() { &mut self.tamper } else { &mut self.tamper_with_control }
            {
                tamper(&mut bytes);
            }
            let now = self.nodes[to.node].now.time;
            self.peers(to).unwrap().handle_input(into, &bytes, now);
        }
        any
    }
}
