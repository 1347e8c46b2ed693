//! The `leveret_cluster_*` families: how this node sees the members, and what its own links have carried.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_core::cluster::peer::Traffic;
use leveret_core::control::ClusterStatus;

use super::families::{FamilyWriter, labels};
use crate::Handle;

pub const PREFIX: &str = "leveret_cluster_";

pub struct ClusterFigures {
    status: ClusterStatus,
    is_serving: bool,
    dropped_publishes: u64,
    /// By the other node's name, summed over control and the shards.
    traffic: BTreeMap<Arc<str>, Traffic>,
}

impl ClusterFigures {
    /// `None` outside a cluster.
    pub async fn gather(handle: &Handle) -> Option<Self> {
        let status = handle.control().cluster_status().await?;
        let mut traffic = handle.control().ask(|control| Some(control.peers()?.traffic())).await??;
        let mut dropped_publishes = 0;
        for shard in handle.shards() {
            let links = handle.ask(shard, |shard, _| shard.peers().map(|peers| peers.traffic())).await?;
            dropped_publishes +=
                handle.ask(shard, |shard, now| shard.begin_report(now).counters.unreachable_dropped).await?;
            links.into_iter().flatten().for_each(|(peer, part)| *traffic.entry(peer).or_default() += part);
        }
        let others =
            status.members.iter().map(|member| &member.name).filter(|&name| name != handle.node_name());
        let traffic =
            others.map(|name| (Arc::clone(name), traffic.remove(name).unwrap_or_default())).collect();
        Some(Self { status, is_serving: handle.is_serving(), dropped_publishes, traffic })
    }

    pub fn write(&self, text: &mut String) {
        FamilyWriter::single(text, PREFIX, self).gauge(
            "serving",
            "Whether this node has a majority, and serves clients.",
            |all| all.is_serving,
        ).counter(
            "dropped_publishes_total",
            "Publishes without confirms that were dropped, because their queue's node could not be reached.",
            |all| all.dropped_publishes,
        );
        let members = self.status.members.iter().map(|member| (labels([("member", &member.name)]), member));
        FamilyWriter::new(text, PREFIX, members)
            .gauge("member_up", "Whether this node finds the member running.", |member| member.running)
            .gauge("member_leader", "Whether the member leads changes to the topology.", |member| {
                self.status.leader == Some(member.id)
            });
        let peers = self.traffic.iter().map(|(peer, traffic)| (labels([("peer", peer)]), traffic));
        FamilyWriter::new(text, PREFIX, peers)
            .gauge("links", "Links to the peer that are up.", |all| all.links)
            .counter("links_ended_total", "Links to the peer that have gone down.", |all| all.ended_links)
            .counter("sent_bytes_total", "Bytes sent to the peer, before encryption.", |all| all.sent_bytes)
            .counter("received_bytes_total", "Bytes received from the peer.", |all| all.received_bytes)
            .gauge("unsent_bytes", "Bytes that wait for the peer to take them.", |all| all.unsent_bytes);
    }
}
