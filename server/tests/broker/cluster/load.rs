//! A confirming publisher and a consumer on each node, which stay with their node and outlast its faults.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use leveret_wire::method::{BasicConsume, BasicQos};

use super::history::{History, Stream};
use super::quorum;
use crate::support::{Amqp, Closed, Cluster, DEADLINE, number_of, numbered, persistent, wait_until};

/// Each node leads one of the first three to begin with. The last is consumed only at the end.
pub const QUEUES: [&str; 4] = ["first", "second", "third", BACKLOG];
const BACKLOG: &str = "backlog";
/// How many deliveries a consumer leaves unacked, so that each fault finds some held.
const HELD: usize = 8;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Load,
    /// Publishers have ended. Consumers hold nothing back, and take the backlog too.
    Drain,
    End,
}

/// Dropping it ends its threads.
pub struct Load {
    shared: Arc<Shared>,
    publishers: Vec<JoinHandle<()>>,
    consumers: Vec<JoinHandle<()>>,
}

struct Shared {
    history: Mutex<History>,
    phase: Mutex<Phase>,
    nodes: Vec<Node>,
}

struct Node {
    address: SocketAddr,
    /// How many batches its publisher has had confirmed, and how many deliveries its consumer has had.
    progress: [AtomicU64; 2],
    /// The consumer's, to end its wait.
    socket: Mutex<Option<TcpStream>>,
}

impl Load {
    /// The nodes must keep their AMQP addresses over a restart.
    pub fn start(cluster: &Cluster) -> Self {
        for (index, queue) in QUEUES.iter().enumerate() {
            cluster[index % cluster.len()].amqp().declare_with(queue, &quorum());
        }
        let node = |address| Node { address, progress: Default::default(), socket: Mutex::default() };
        let nodes = cluster.iter().map(|broker| node(broker.address("amqp"))).collect();
        let shared = Arc::new(Shared { history: Mutex::default(), phase: Mutex::new(Phase::Load), nodes });
        let spawn = |session: fn(&Shared, usize) -> Result<(), Closed>, until: Phase| {
            let on = |node| {
                let shared = shared.clone();
                thread::spawn(move || {
                    while shared.phase() < until && session(&shared, node).is_err() {
                        thread::sleep(5 * PAUSE);
                    }
                })
            };
            (0..cluster.len()).map(on).collect()
        };
        let (publishers, consumers) =
            (spawn(Shared::publish, Phase::Drain), spawn(Shared::consume, Phase::End));
        Self { shared, publishers, consumers }
    }

    pub fn set_circumstances(&self, text: String) {
        self.shared.history().circumstances = text.leak();
    }

    /// Waits until, on each of these nodes, a batch for every queue that is begun from now on has been
    /// confirmed and the consumer has had deliveries.
    #[track_caller]
    pub fn wait_for_progress(&self, nodes: impl IntoIterator<Item = usize>) {
        for node in nodes {
            for (count, what) in self.shared.nodes[node].progress.iter().zip(["confirms", "deliveries"]) {
                let before = count.load(Relaxed);
                wait_until(&format!("{what} on node {node}"), || {
                    let mut clients = self.publishers.iter().chain(&self.consumers);
                    assert!(!clients.any(JoinHandle::is_finished), "a client has failed");
                    self.shared.history().assert_promises_kept();
                    count.load(Relaxed) >= before + 2
                });
            }
        }
    }

    /// Empties the queues, and checks every message.
    #[track_caller]
    pub fn finish(mut self) {
        self.set_circumstances("the drain".into());
        self.shared.enter(Phase::Drain);
        self.publishers.drain(..).for_each(|publisher| publisher.join().unwrap());
        let (mut owed, mut changed_at) = (self.shared.history().owed(), Instant::now());
        while !owed.is_empty() && changed_at.elapsed() < DEADLINE {
            thread::sleep(10 * PAUSE);
            let left = self.shared.history().owed();
            if left != owed {
                (owed, changed_at) = (left, Instant::now());
            }
        }
        self.shared.enter(Phase::End);
        self.consumers.drain(..).for_each(|consumer| consumer.join().unwrap());

        let mut history = self.shared.history();
        owed.into_iter().for_each(|number| history.complain(number, "was confirmed and lost"));
        // No fault fell while these were being consumed.
        history
            .repeated_in(BACKLOG)
            .into_iter()
            .for_each(|number| history.complain(number, "was stored twice"));
        println!("{}", history.summary());
        history.assert_promises_kept();
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.enter(Phase::End);
    }
}

impl Shared {
    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn phase(&self) -> Phase {
        *self.phase.lock().unwrap()
    }

    /// Consumers connect again, and so see the new phase.
    fn enter(&self, phase: Phase) {
        *self.phase.lock().unwrap() = phase;
        for socket in self.nodes.iter().filter_map(|node| node.socket.lock().unwrap().take()) {
            _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn publish(&self, node: usize) -> Result<(), Closed> {
        let mut client = Amqp::try_connect(self.nodes[node].address, "guest", "guest", "/")?;
        let connection = (self.history().next_number(), node);
        let mut tags = 1..;
        while self.phase() == Phase::Load {
            let mut awaited = BTreeMap::new();
            for queue in QUEUES[..3].iter().cycle().take(15).chain([&BACKLOG]) {
                let number = self.history().publish(Stream { queue, connection });
                client.try_publish("", queue, &persistent(), &numbered(number, body_len(number)))?;
                awaited.insert(tags.next().unwrap(), number);
            }
            while !awaited.is_empty() {
                let nacked_before = client.nacked();
                client.try_notice()?;
                let mut history = self.history();
                for (_, number) in awaited.extract_if(.., |tag, _| !client.unconfirmed().contains(tag)) {
                    if client.nacked() == nacked_before {
                        history.confirm(number);
                    } else {
                        history.complain(number, "was nacked");
                    }
                }
            }
            self.nodes[node].progress[0].fetch_add(1, Relaxed);
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    fn consume(&self, node: usize) -> Result<(), Closed> {
        let socket = Amqp::socket(self.nodes[node].address)?;
        socket.set_read_timeout(None)?;
        *self.nodes[node].socket.lock().unwrap() = Some(socket.try_clone()?);
        let (queues, most_held) = match self.phase() {
            Phase::Load => (&QUEUES[..3], HELD),
            Phase::Drain => (&QUEUES[..], 0),
            Phase::End => return Ok(()),
        };
        let mut client = Amqp::try_open(socket, "PLAIN", "\0guest\0guest", "/")?;
        client.try_call(&BasicQos { prefetch_count: 100, ..Default::default() })?;
        for queue in queues {
            client.try_call(&BasicConsume { queue, ..Default::default() })?;
        }
        let (mut held, mut latest) = (VecDeque::new(), HashMap::new());
        loop {
            let delivery = client.try_delivery()?;
            let number = number_of(&delivery.body);
            assert_eq!(delivery.body.len(), body_len(number));
            let stream = self.history().deliver(number, delivery.redelivered);
            assert_eq!(delivery.routing_key, stream.queue);
            if !delivery.redelivered && latest.insert(stream, number) > Some(number) {
                self.history().complain(number, "came after a later message");
            }
            held.push_back((delivery.tag, number));
            for (tag, number) in held.drain(..held.len().saturating_sub(most_held)) {
                self.history().ack(number);
                client.try_ack(tag)?;
            }
            self.nodes[node].progress[1].fetch_add(1, Relaxed);
        }
    }
}

/// Mostly about a kilobyte, and now and then more than one frame.
fn body_len(number: u64) -> usize {
    if number.is_multiple_of(1009) { 200_000 } else { 12 + (number * 7919 % 2000) as usize }
}
