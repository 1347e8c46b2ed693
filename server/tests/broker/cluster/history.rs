//! What clients saw of each message, held against what a quorum queue promises.

/// A message's number is its place here.
#[derive(Default)]
pub struct History {
    messages: Vec<Message>,
    broken_promises: Vec<String>,
    /// What the test is doing to the cluster, to name in a complaint.
    pub circumstances: &'static str,
}

#[derive(Clone, Copy, Debug)]
struct Message {
    stream: Stream,
    published_during: &'static str,
    is_confirmed: bool,
    is_acked: bool,
    deliveries: u8,
    has_come_unflagged: bool,
}

/// Messages that must keep their order: those that one connection published to one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    pub queue: &'static str,
    /// The number that the next message had when the connection opened, and its node.
    pub connection: (u64, usize),
}

impl History {
    pub fn next_number(&self) -> u64 {
        self.messages.len() as u64
    }

    pub fn publish(&mut self, stream: Stream) -> u64 {
        self.messages.push(Message {
            stream,
            published_during: self.circumstances,
            is_confirmed: false,
            is_acked: false,
            deliveries: 0,
            has_come_unflagged: false,
        });
        self.next_number() - 1
    }

    pub fn confirm(&mut self, number: u64) {
        self.messages[number as usize].is_confirmed = true;
    }

    /// The unflagged delivery need not be the first to arrive: a node that thaws passes on what it was given before.
    pub fn deliver(&mut self, number: u64, is_flagged: bool) -> Stream {
        let message = &mut self.messages[number as usize];
        let stream = message.stream;
        message.deliveries = message.deliveries.saturating_add(1);
        if !is_flagged && std::mem::replace(&mut message.has_come_unflagged, true) {
            self.complain(number, "came twice without the redelivered flag");
        }
        stream
    }

    pub fn ack(&mut self, number: u64) {
        self.messages[number as usize].is_acked = true;
    }

    pub fn complain(&mut self, number: u64, what: &str) {
        let Message { stream, published_during, .. } = self.messages[number as usize];
        let now = self.circumstances;
        self.broken_promises.push(format!("{number} of {stream:?} ({published_during}) {what} ({now})"));
    }

    /// The confirmed messages that no consumer has acked. One that is delivered and then forgotten is lost too.
    pub fn owed(&self) -> Vec<u64> {
        self.numbers(|message| message.is_confirmed && !message.is_acked)
    }

    pub fn repeated_in(&self, queue: &str) -> Vec<u64> {
        self.numbers(|message| message.stream.queue == queue && message.deliveries > 1)
    }

    fn numbers(&self, filter: impl Fn(&Message) -> bool) -> Vec<u64> {
        (0..).zip(&self.messages).filter(|(_, message)| filter(message)).map(|(number, _)| number).collect()
    }

    #[track_caller]
    pub fn assert_promises_kept(&self) {
        let broken = &self.broken_promises;
        assert!(broken.is_empty(), "{} faults, from {:#?}", broken.len(), &broken[..broken.len().min(20)]);
    }

    pub fn summary(&self) -> String {
        let confirmed = self.numbers(|message| message.is_confirmed).len();
        let repeated = self.numbers(|message| message.deliveries > 1).len();
        format!("{} published, {confirmed} confirmed, {repeated} delivered again", self.messages.len())
    }
}
