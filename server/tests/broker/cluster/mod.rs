//! Several real processes as one broker. The simulator has the many orders in which faults can fall.

mod commands;
mod failover;
mod faults;
mod forming;
mod healing;
mod history;
mod load;
mod membership;
mod namespaces;
mod partitions;
mod settings;
mod strangers;
mod under_load;
mod view;

use leveret_wire::TableBuf;
use leveret_wire::method::QueueDeclare;

use crate::support::{Amqp, Cluster, Leveret, persistent, wait_for, wait_until};

const NAMES: [&str; 3] = ["a", "b", "c"];

pub fn quorum() -> TableBuf {
    TableBuf::new().with("x-queue-type", "quorum")
}

/// The index of the node that leads `queue`, once `node` knows of one.
#[track_caller]
fn leader_of(node: &Leveret, queue: &str) -> usize {
    wait_for(&format!("a leader of {queue}"), || {
        let leader = node.api().get(&format!("/api/queues/%2F/{queue}")).json()["leader"].take();
        NAMES.iter().position(|name| leader == *name)
    })
}

/// Waits until each of the cluster's replicated `queues` has a leader, and no member that is away or being rebuilt.
#[track_caller]
fn wait_for_replicas(cluster: &Cluster, queues: usize) {
    wait_until("every replica to vote", || {
        let scrapes: Vec<_> = cluster.iter().map(Leveret::metrics).collect();
        let sum = |family| scrapes.iter().map(|scrape| scrape.sum(family, &[])).sum::<f64>() as usize;
        sum("leveret_cluster_queues_led") == queues && sum("leveret_cluster_queues_short_of_replicas") == 0
    });
}

/// Whether a persistent message to `queue` is confirmed.
#[track_caller]
fn is_confirmed(client: &mut Amqp, queue: &str, body: &str) -> bool {
    client.try_publish("", queue, &persistent(), body.as_bytes()).unwrap();
    client.try_confirms().unwrap() == 0
}

/// How many messages are ready in `queue`, or the code with which a passive declare is refused.
fn ready_in(node: &Leveret, queue: &str) -> Result<u32, u16> {
    let mut client = node.amqp();
    match client.try_call(&QueueDeclare { queue, passive: true, ..Default::default() }) {
        Ok(_) => Ok(client.ready(queue)),
        Err(closed) => Err(closed.code),
    }
}

/// Waits until `queue` can be reached from `node`, and takes all that is in it.
#[track_caller]
fn drain_when_back(node: &Leveret, queue: &str) -> Vec<String> {
    wait_for("the queue's node to be back", || ready_in(node, queue).ok());
    node.amqp().drain(queue)
}
