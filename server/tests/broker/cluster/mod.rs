//! Several real processes as one broker. The simulator has the many orders in which faults can fall.

mod commands;
mod faults;
mod forming;
mod healing;
mod namespaces;
mod partitions;
mod settings;
mod strangers;
mod view;

use leveret_wire::method::QueueDeclare;

use crate::support::{Amqp, Leveret, persistent, wait_for};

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
