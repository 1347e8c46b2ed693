//! What one thread has counted and timed. The coordinator takes it away at each interval.

use hdrhistogram::Histogram;

use crate::Scenario;
use crate::clock::Nanos;
use crate::report::{Counts, empty_histogram};

pub(super) struct Measurements {
    pub counts: Counts,
    pub completed_by_group: Vec<u64>,
    /// Jobs that were rejected for good, forgotten or cut short, less those that came again.
    pub given_up: i64,
    /// Messages whose confirm or commit was still awaited when their connection ended.
    pub unconfirmed: u64,
    /// From due until a consumer first started on a message.
    pub latency: Timings,
    /// From due until a job's ack.
    pub completion: Timings,
    /// Jobs that were acked as they arrived. These belong to both of the above, but are recorded once.
    pub instant: Timings,
    /// How long jobs had waited when the end of the run left them unfinished.
    pub cut_short: Timings,
    pub confirm: Timings,
    /// How late messages were sent through the generator's own fault.
    pub lag: Timings,
    /// The longest that a channel waited for an answer to its publishes, if any did.
    pub longest_stall: Option<Nanos>,
    /// The longest time between two first deliveries of the flow.
    pub longest_delivery_gap: Option<Nanos>,
    /// The time that each thread spent working.
    pub busy: Vec<Nanos>,
    /// When the broker was known to have read a producer's last message.
    pub finished_sending: Nanos,
    pub last_handled: Nanos,
}

impl Measurements {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            counts: Counts::default(),
            completed_by_group: vec![0; scenario.consumers.len()],
            latency: Timings::new(),
            given_up: 0,
            unconfirmed: 0,
            completion: Timings::new(),
            instant: Timings::new(),
            cut_short: Timings::new(),
            confirm: Timings::new(),
            lag: Timings::new(),
            longest_stall: None,
            longest_delivery_gap: None,
            busy: vec![0; scenario.threads],
            finished_sending: 0,
            last_handled: 0,
        }
    }

    pub fn add(&mut self, other: &mut Self) {
        self.counts += &other.counts;
        for (sums, parts) in
            [(&mut self.completed_by_group, &other.completed_by_group), (&mut self.busy, &other.busy)]
        {
            sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
        }
        self.given_up += other.given_up;
        self.unconfirmed += other.unconfirmed;
        self.add_timings(other);
        self.finished_sending = self.finished_sending.max(other.finished_sending);
        self.last_handled = self.last_handled.max(other.last_handled);
    }

    pub fn add_timings(&mut self, other: &mut Self) {
        self.latency.add(&mut other.latency);
        self.completion.add(&mut other.completion);
        self.latency.add(&mut other.instant);
        self.completion.add(&mut other.instant);
        self.cut_short.add(&mut other.cut_short);
        self.confirm.add(&mut other.confirm);
        self.lag.add(&mut other.lag);
        self.longest_stall = self.longest_stall.max(other.longest_stall);
        self.longest_delivery_gap = self.longest_delivery_gap.max(other.longest_delivery_gap);
    }
}

/// A histogram that takes a run of equal values, as the messages of one batch have, in one step.
pub(super) struct Timings {
    histogram: Histogram<u64>,
    value: Nanos,
    repeats: u64,
}

impl Timings {
    fn new() -> Self {
        Self { histogram: empty_histogram(), value: 0, repeats: 0 }
    }

    #[inline]
    pub fn record(&mut self, value: Nanos, count: u64) {
        if value != self.value {
            self.histogram();
            self.value = value;
        }
        self.repeats += count;
    }

    pub fn histogram(&mut self) -> &Histogram<u64> {
        if self.repeats > 0 {
            self.histogram.saturating_record_n(self.value, std::mem::take(&mut self.repeats));
        }
        &self.histogram
    }

    pub fn add(&mut self, other: &mut Self) {
        self.histogram.add(other.histogram()).expect("the bounds are the same");
    }
}
