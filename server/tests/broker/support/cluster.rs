//! Several processes as one cluster.

use std::net::{SocketAddr, TcpListener};
use std::ops::{Deref, DerefMut};

use serde_json::Value;

use super::{Leveret, own_address, wait_until};

pub const SECRET: &str = "the secret of a cluster under test";

/// Nodes named `a`, `b`, `c` and so on, with one, two and three shards in turn.
pub struct Cluster {
    nodes: Vec<Leveret>,
    pub addresses: Vec<SocketAddr>,
}

impl Cluster {
    /// Three nodes that all serve clients.
    #[track_caller]
    pub fn start() -> Self {
        let mut cluster = Self::prepare(&[]);
        cluster.start_all();
        cluster
    }

    /// Three founders, of which none is started yet.
    pub fn prepare(flags: &[&str]) -> Self {
        Self::prepare_at(free_addresses::<3>().into(), flags)
    }

    pub fn prepare_at(addresses: Vec<SocketAddr>, flags: &[&str]) -> Self {
        let mut cluster =
            Self { nodes: addresses.iter().map(|_| Leveret::prepare(&[])).collect(), addresses };
        (0..cluster.len()).for_each(|index| cluster.set_flags(index, flags));
        cluster
    }

    /// Adds a node that is to join the founders, and does not start it.
    pub fn add(&mut self, flags: &[&str]) -> &mut Leveret {
        self.addresses.extend(free_addresses::<1>());
        self.nodes.push(Leveret::prepare(&[]));
        let index = self.len() - 1;
        self.set_flags(index, flags);
        &mut self[index]
    }

    /// Gives a node its usual flags, except where `flags` has others.
    pub fn set_flags(&mut self, index: usize, flags: &[&str]) {
        let founders: Vec<_> = self.addresses.iter().take(3).map(SocketAddr::to_string).collect();
        let usual = [
            ("--node-name", char::from(b'a' + index as u8).to_string()),
            ("--shards", (index % 3 + 1).to_string()),
            ("--cluster", self.addresses[index].to_string()),
            ("--peers", founders.join(",")),
            ("--cluster-secret", SECRET.into()),
        ];
        let usual = usual.iter().filter(|(flag, _)| !flags.contains(flag));
        let all: Vec<_> =
            usual.flat_map(|(flag, value)| [*flag, value]).chain(flags.iter().copied()).collect();
        self[index].set_flags(&all);
    }

    #[track_caller]
    pub fn start_all(&mut self) {
        self.iter_mut().for_each(Leveret::spawn);
        self.iter_mut().for_each(Leveret::wait_until_ready);
    }

    /// Waits until each of the three founders serves clients, and finds the others running.
    #[track_caller]
    pub fn wait_until_all_serve(&self) {
        for node in self.iter() {
            node.wait_for_members("a b c");
            wait_until("the node to serve", || node.is_ready());
        }
    }
}

/// A node keeps its address over a restart, so it cannot be given port 0.
pub fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    let host = own_address();
    [(); N].map(|()| TcpListener::bind((host, 0)).unwrap()).map(|listener| listener.local_addr().unwrap())
}

impl Deref for Cluster {
    type Target = [Leveret];

    fn deref(&self) -> &[Leveret] {
        &self.nodes
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Leveret] {
        &mut self.nodes
    }
}

impl Leveret {
    pub fn cluster_status(&self) -> Value {
        self.api().get("/api/leveret/cluster").expect(200).json()
    }

    /// Waits until this node lists exactly these members, with a `?` after each that is not running: `"a b c?"`.
    #[track_caller]
    pub fn wait_for_members(&self, expected: &str) {
        let show = |member: &Value| {
            format!(
                "{}{}",
                member["name"].as_str().unwrap(),
                if member["running"] == true { "" } else { "?" }
            )
        };
        wait_until(&format!("the members to be {expected}"), || {
            let members: Vec<_> =
                self.cluster_status()["members"].as_array().unwrap().iter().map(show).collect();
            members.join(" ") == expected
        });
    }

    /// What it tells a load balancer.
    pub fn is_ready(&self) -> bool {
        self.api().get("/api/health/checks/ready-to-serve-clients").status == 200
    }
}
