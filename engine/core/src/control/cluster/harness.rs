//! Several nodes' control, joined by links that a test can cut, with shards that apply each update at once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::cluster::peer::{LinkId, StreamEffect};
use crate::control::{
    Call, Caller, ClusterSettings, Control, ControlOutput, ControlRequest, Notice, Operation,
};
use crate::topology::{Change, Name, RecordWrite, RejoinStep, ReplicaRecord, Topology, TopologyRecord};
use crate::types::{AmqpError, NodeId, Now, ShardId, WallTime};

const STEP: Duration = Duration::from_millis(20);

type End = (usize, LinkId);

pub struct TestNode {
    pub name: Name,
    pub peers: Vec<Name>,
    pub records: BTreeMap<Vec<u8>, TopologyRecord>,
    /// How many batches its store has, and how many of them are of this run.
    pub batches: u64,
    run_batches: u64,
    /// Whether its store fails its checks.
    pub is_damaged: bool,
    pub control: Option<Control>,
    pub failure: Option<String>,
    /// What its shards have been told.
    lease_until: WallTime,
    committing: Option<Vec<RecordWrite>>,
    pub replies: Vec<(Caller, Result<(), AmqpError>)>,
}

pub struct TestCluster {
    pub nodes: Vec<TestNode>,
    pub now: Now,
    pub random: fastrand::Rng,
    /// The directions in which no bytes pass.
    pub cuts: BTreeSet<(usize, usize)>,
    pub answers: BTreeMap<u64, Result<(), AmqpError>>,
    streams: BTreeMap<End, End>,
    last_submission: u64,
}

pub fn address(node: usize) -> Name {
    format!("host{node}").into()
}

impl TestCluster {
    /// The first `founders` of the nodes are everyone's peers. None is started.
    pub fn new(nodes: usize, founders: usize, seed: u64) -> Self {
        let node = |index| TestNode {
            name: format!("n{index}").into(),
            peers: (0..founders).map(address).collect(),
            records: BTreeMap::new(),
            batches: 0,
            run_batches: 0,
            is_damaged: false,
            control: None,
            failure: None,
            lease_until: WallTime(0),
            committing: None,
            replies: Vec::new(),
        };
        Self {
            nodes: (0..nodes).map(node).collect(),
            now: Now { wall: WallTime(1 << 60), ..Now::default() },
            random: fastrand::Rng::with_seed(seed),
            cuts: BTreeSet::new(),
            answers: BTreeMap::new(),
            streams: BTreeMap::new(),
            last_submission: 0,
        }
    }

    pub fn formed(nodes: usize, seed: u64) -> Self {
        let mut cluster = Self::new(nodes, nodes, seed);
        (0..nodes).for_each(|node| cluster.start(node));
        cluster.await_all_serving();
        cluster
    }

    pub fn start(&mut self, index: usize) {
        self.start_as(index, true);
    }

    pub fn start_as(&mut self, index: usize, in_cluster: bool) {
        let (node, shards) = (&mut self.nodes[index], self.random.usize(1..=3));
        let holds_data = !node.records.is_empty();
        let initial = || TopologyRecord::initial([index as u8; 4]);
        let records = if holds_data { node.records.values().cloned().collect() } else { initial() };
        let replica = records.iter().filter_map(|record| match record {
            TopologyRecord::Replica(record) => Some(record.clone()),
            _ => None,
        });
        let replica: Vec<_> = replica.collect();
        let mut topology = Topology::restore(records, shards).unwrap();
        topology.begin_run(self.now.wall);
        let mut seed = [0; 32];
        self.random.fill(&mut seed);
        let settings = ClusterSettings {
            name: node.name.clone(),
            address: address(index),
            peers: node.peers.clone(),
            holds_data,
            batches: node.batches,
            seed,
        };
        node.failure = None;
        node.run_batches = 0;
        let must_rejoin = match ReplicaRecord::rejoin_step(&replica) {
            None => node.is_damaged,
            Some(RejoinStep::Admitted) => topology.member(topology.local_node()).is_none(),
            Some(RejoinStep::Due(_)) => true,
        };
        node.is_damaged &= must_rejoin;
        node.control = Some(if must_rejoin {
            Control::rejoining(topology.into(), ClusterSettings { batches: 0, ..settings }, replica, self.now)
        } else if in_cluster {
            Control::in_cluster(topology.into(), shards, settings, replica, self.now)
        } else {
            node.records.extend(initial().into_iter().map(|record| (record.key(), record)));
            Control::new(topology.into(), shards)
        });
    }

    /// A commit that was under way may or may not have reached the disk.
    pub fn crash(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.committing
            .take()
            .filter(|_| self.random.bool())
            .into_iter()
            .for_each(|writes| node.save(writes));
        (node.control, node.lease_until) = (None, WallTime(0));
        for end in self.streams.keys().copied().filter(|end| end.0 == index).collect::<Vec<_>>() {
            self.close(end);
        }
    }

    pub fn wipe(&mut self, index: usize) {
        self.crash(index);
        self.nodes[index].records.clear();
        self.nodes[index].batches = 0;
    }

    pub fn sync_batch(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        (node.batches, node.run_batches) = (node.batches + 1, node.run_batches + 1);
        let request = ControlRequest::Synced { shard: ShardId(0), batches: node.run_batches };
        self.control(index).handle(Call { request, reply_to: None });
    }

    pub fn isolate(&mut self, index: usize) {
        self.cuts.extend(
            (0..self.nodes.len())
                .filter(|&other| other != index)
                .flat_map(|other| [(index, other), (other, index)]),
        );
    }

    pub fn control(&mut self, index: usize) -> &mut Control {
        self.nodes[index].control.as_mut().expect("the node runs")
    }

    pub fn topology(&self, index: usize) -> &Topology {
        self.nodes[index].control.as_ref().expect("the node runs").topology()
    }

    pub fn stored_id(&self, index: usize) -> Option<NodeId> {
        self.nodes[index].records.values().find_map(|record| match *record {
            TopologyRecord::Replica(ReplicaRecord::Identity { node, .. }) => Some(node),
            _ => None,
        })
    }

    pub fn serves(&self, index: usize) -> bool {
        self.now.wall < self.nodes[index].lease_until
    }

    pub fn leader(&self) -> usize {
        let leads = |node: &TestNode| {
            node.control.as_ref().is_some_and(|it| it.node.as_ref().unwrap().leader.is_some())
        };
        self.nodes.iter().position(leads).expect("there is a leader")
    }

    pub fn submit(&mut self, index: usize, changes: Vec<Change>) -> u64 {
        self.last_submission += 1;
        let submission = self.last_submission;
        self.control(index).submit(changes, submission);
        submission
    }

    pub fn change(&mut self, index: usize, change: Change) -> Result<(), AmqpError> {
        let submission = self.submit(index, vec![change]);
        self.answer(submission)
    }

    pub fn remove(&mut self, asked: usize, name: &str) -> Result<(), AmqpError> {
        self.operate(asked, Operation::Remove(name.into()))
    }

    pub fn operate(&mut self, asked: usize, operation: Operation) -> Result<(), AmqpError> {
        self.control(asked).operate(operation, 0);
        self.answer(0)
    }

    pub fn answer(&mut self, submission: u64) -> Result<(), AmqpError> {
        self.run_until("an answer", |cluster| cluster.answers.contains_key(&submission));
        self.answers.remove(&submission).unwrap()
    }

    pub fn await_all_serving(&mut self) {
        self.run_until("every running node to serve", |cluster| {
            (0..cluster.nodes.len())
                .all(|index| cluster.nodes[index].control.is_none() || cluster.serves(index))
        });
    }

    /// Returns how long that took.
    pub fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now.time;
        while !is_done(self) {
            assert!(self.now.time.since(began) < Duration::from_secs(40), "waited in vain for {what}");
            self.step();
        }
        self.now.time.since(began)
    }

    pub fn run_for(&mut self, seconds: u64) {
        let end = self.now.time + Duration::from_secs(seconds);
        self.run_until("time to pass", |cluster| cluster.now.time >= end);
    }

    /// Some nodes miss a step, and some commits take several.
    pub fn step(&mut self) {
        self.now = self.now + STEP;
        for index in 0..self.nodes.len() {
            if self.nodes[index].control.is_some() && self.random.u8(..8) > 0 {
                self.turn(index);
                self.carry_streams(index);
            }
            if let Some(failure) = self.nodes[index].control.as_ref().and_then(Control::failure) {
                self.nodes[index].failure = Some(failure.into());
                self.crash(index);
            } else if self.nodes[index].control.as_ref().is_some_and(Control::must_restart) {
                self.crash(index);
                self.start(index);
            }
        }
    }

    fn turn(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if let Some(writes) = node.committing.take_if(|_| self.random.u8(..4) > 0) {
            node.save(writes);
            node.control.as_mut().unwrap().committed();
        }
        let control = node.control.as_mut().unwrap();
        control.turn(self.now);
        node.committing = node.committing.take().or_else(|| control.poll_commit());
        while let Some(output) = control.poll_output() {
            match output {
                ControlOutput::Notify(shard, Notice::Update(update)) => {
                    let request = ControlRequest::Applied { shard, version: update.topology.version() };
                    control.handle(Call { request, reply_to: None });
                }
                ControlOutput::Notify(_, Notice::Lease(until)) => node.lease_until = until,
                ControlOutput::Notify(_, Notice::Reply { to, result }) => node.replies.push((to, result)),
                ControlOutput::Answer { submission, result } => {
                    self.answers.insert(submission, result.map_err(|rejection| rejection.error));
                }
                ControlOutput::Notify(..) | ControlOutput::Publish(_) => {}
            }
        }
    }

    fn carry_streams(&mut self, index: usize) {
        let now = self.now.time;
        for (from, to) in self.streams.clone().into_iter().filter(|(from, _)| from.0 == index) {
            if !self.cuts.contains(&(index, to.0)) {
                let peers = self.control(index).peers().unwrap();
                let bytes = peers.output(from.1).to_vec();
                peers.handle_written(from.1, bytes.len());
                self.control(to.0).peers().unwrap().handle_input(to.1, &bytes, now);
            }
        }
        while let Some(effect) = self.control(index).peers().and_then(|peers| peers.poll_effect()) {
            match effect {
                StreamEffect::Dial { link, address: dialled } => {
                    let to = (0..self.nodes.len()).find(|&other| address(other) == dialled).unwrap();
                    let is_cut = self.cuts.contains(&(index, to)) || self.cuts.contains(&(to, index));
                    let Some(far) = self.nodes[to].control.as_mut().filter(|_| !is_cut) else {
                        self.control(index).peers().unwrap().handle_closed(link, "no answer", now);
                        continue;
                    };
                    let (near, far) =
                        ((index, link), (to, far.peers().unwrap().accept(&address(index), now)));
                    self.streams.extend([(near, far), (far, near)]);
                    self.control(index).peers().unwrap().handle_connected(link, now);
                }
                StreamEffect::Write(_) => {}
                StreamEffect::Close(link) => self.close((index, link)),
            }
        }
    }

    fn close(&mut self, near: End) {
        let Some(far) = self.streams.remove(&near) else { return };
        self.streams.remove(&far);
        if let Some(control) =
            self.nodes[far.0].control.as_mut().filter(|_| !self.cuts.contains(&(near.0, far.0)))
        {
            control.peers().unwrap().handle_closed(far.1, "closed", self.now.time);
        }
    }
}

impl TestNode {
    fn save(&mut self, writes: Vec<RecordWrite>) {
        for write in writes {
            match write {
                RecordWrite::Put(record) => self.records.insert(record.key(), record),
                RecordWrite::Remove(record) => self.records.remove(&record.key()),
            };
        }
    }
}
