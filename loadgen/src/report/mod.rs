//! The result of a run. It serializes to the JSON that `--json` writes.

mod latency;
mod merge;
mod setting;
mod thresholds;

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

pub use self::latency::Latency;
pub(crate) use self::latency::{Buckets, empty_histogram};
pub use self::merge::Account;
pub use self::setting::Setting;
pub use self::thresholds::ThresholdResult;
use crate::Scenario;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// That of the scenario, or of the flow.
    pub name: String,
    /// Totals of the whole run, with the warm-up and the drain.
    #[serde(flatten)]
    pub counts: Counts,
    /// Messages that the broker took on and did not deliver, plus `lost_in_crash`.
    pub lost: u64,
    /// Messages that had not arrived at the end, for a reason that is no loss or that is unknown.
    pub unaccounted: u64,
    /// Why loss cannot be ruled out, even if `lost` is 0.
    pub loss_unknown: Option<String>,
    /// Jobs that a consumer handled and acked. A job is one message in one queue.
    pub finished: u64,
    /// Jobs that fell due and never were: rejected, forgotten, lost, unsent or still waiting at the end.
    pub unfinished: u64,
    /// The length of the period that the rates cover.
    pub seconds: f64,
    #[serde(flatten)]
    pub rates: Rates,
    /// From when a message was due to be sent until a consumer started on it.
    pub latency_us: Latency,
    /// The same, until its final ack. A job that was still waiting at the end is timed until then.
    pub completion_latency_us: Latency,
    pub confirm_latency_us: Latency,
    /// The longest that a producer's channel waited without a confirm, a nack or a commit, over any reconnection.
    pub longest_stall_us: Option<f64>,
    /// The longest that a flow's consumers, taken together, went without a new message.
    pub longest_delivery_gap_us: Option<f64>,
    /// What a target is held against: the p99 to the final ack, with each unfinished job taken as endless.
    /// There is none if over 1% were unfinished, or if no job was timed.
    pub job_p99_us: Option<f64>,
    /// False if the figures describe the generator, or nothing at all, rather than the broker.
    pub valid: bool,
    pub meets_target: bool,
    pub thresholds: Vec<ThresholdResult>,
    /// Why the run is not valid, and whatever else a reader should know.
    pub warnings: Vec<String>,
    /// Set if the broker refused a message, or went away and did not come back.
    pub failure: Option<String>,
    pub generator: Generator,
    /// The broker's mean CPU and its most memory after the warm-up, if the scenario names its metrics.
    pub broker_cores: Option<f64>,
    pub broker_memory_bytes: Option<f64>,
    pub consumer_groups: Vec<ConsumerGroup>,
    #[serde(flatten)]
    pub setting: Setting,
    pub scenario: Scenario,
    /// Evenly thinned on a long run.
    pub timeline: Vec<Sample>,
    /// Empty unless the scenario names the broker's metrics.
    pub broker_usage: Vec<Usage>,
    /// If the scenario has flows, the result of each. The figures above are then their sum.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<Report>,
    /// Only in the result of one of several instances.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
}

impl Report {
    pub fn lost_or_damaged(&self) -> bool {
        self.lost > 0 || self.counts.damaged > 0
    }

    /// The intervals after the warm-up.
    pub fn warm_samples(&self) -> impl Iterator<Item = &Sample> {
        self.timeline.iter().filter(|sample| !sample.warming_up)
    }

    pub(crate) fn warm_usage(&self) -> impl Iterator<Item = &Usage> {
        self.broker_usage.iter().filter(|usage| usage.time > self.scenario.warmup.as_secs_f64())
    }

    pub(crate) fn set_usage(&mut self, readings: Vec<Usage>) {
        self.broker_usage = readings;
        let cores: Vec<_> = self.warm_usage().filter_map(|usage| usage.cores).collect();
        self.broker_cores = (!cores.is_empty()).then(|| cores.iter().sum::<f64>() / cores.len() as f64);
        self.broker_memory_bytes = self.warm_usage().map(|usage| usage.memory_bytes).reduce(f64::max);
    }

    /// The result of each flow. A scenario without `flows` is one.
    pub fn each_flow(&self) -> &[Self] {
        if self.flows.is_empty() { std::slice::from_ref(self) } else { &self.flows }
    }

    /// Adds up flows that ran together. The sum meets its target only if each of them does.
    pub(crate) fn of_flows(scenario: &Scenario, flows: Vec<Self>, timeline: Vec<Sample>) -> Self {
        let named = |flow: &Self, text: &String| format!("in {}, {text}", flow.name);
        let sum = Self::sum(scenario, &flows.iter().collect::<Vec<_>>(), timeline);
        Self {
            lost: flows.iter().map(|flow| flow.lost).sum(),
            unaccounted: flows.iter().map(|flow| flow.unaccounted).sum(),
            loss_unknown: flows.iter().find_map(|flow| Some(named(flow, flow.loss_unknown.as_ref()?))),
            unfinished: flows.iter().map(|flow| flow.unfinished).sum(),
            latency_us: Latency::sum(flows.iter().map(|flow| &flow.latency_us)),
            completion_latency_us: Latency::sum(flows.iter().map(|flow| &flow.completion_latency_us)),
            confirm_latency_us: Latency::sum(flows.iter().map(|flow| &flow.confirm_latency_us)),
            job_p99_us: flows.iter().try_fold(0.0, |worst, flow| Some(flow.job_p99_us?.max(worst))),
            meets_target: flows.iter().all(|flow| flow.meets_target),
            warnings: flows
                .iter()
                .flat_map(|flow| flow.warnings.iter().map(|text| named(flow, text)))
                .collect(),
            flows,
            ..sum
        }
    }

    /// The figures that add up alike, whether the parts are flows or instances.
    fn sum(scenario: &Scenario, parts: &[&Self], timeline: Vec<Sample>) -> Self {
        let (name, setting) = (scenario.name.clone(), parts[0].setting.clone());
        let longest = |of: fn(&Self) -> Option<f64>| parts.iter().copied().filter_map(of).reduce(f64::max);
        let mut sum = Self {
            name,
            setting,
            scenario: scenario.clone(),
            timeline,
            valid: true,
            longest_stall_us: longest(|part| part.longest_stall_us),
            longest_delivery_gap_us: longest(|part| part.longest_delivery_gap_us),
            ..Self::default()
        };
        for part in parts {
            sum.counts += &part.counts;
            sum.rates += part.rates;
            sum.finished += part.finished;
            sum.seconds = sum.seconds.max(part.seconds);
            sum.valid &= part.valid;
            sum.failure = sum.failure.or_else(|| part.failure.clone());
            sum.generator.busy = sum.generator.busy.max(part.generator.busy);
            sum.generator.lag_p99_us = sum.generator.lag_p99_us.max(part.generator.lag_p99_us);
            sum.generator.was_the_limit |= part.generator.was_the_limit;
        }
        sum
    }
}

macro_rules! counts {
    ($($name:ident: $meaning:literal,)+) => {
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        pub struct Counts {
            $(#[doc = $meaning] pub $name: u64,)+
        }

        impl Counts {
            /// The name, meaning and value of each count.
            pub fn entries(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> + use<> {
                [$((stringify!($name), $meaning, self.$name),)+].into_iter()
            }
        }

        impl AddAssign<&Self> for Counts {
            fn add_assign(&mut self, other: &Self) {
                $(self.$name += other.$name;)+
            }
        }
    };
}

counts! {
    sent: "Messages published",
    confirmed: "Messages that the broker confirmed or committed",
    nacked: "Messages that the broker refused",
    returned: "Mandatory messages that reached no queue",
    unsent: "Messages that fell due and had not been sent when time ran out",
    received: "Deliveries",
    completed: "Deliveries that a consumer finished with success",
    rejected: "Deliveries that a consumer nacked",
    redelivered: "Deliveries with the redelivered flag",
    duplicated: "Repeat deliveries that no nack or lost connection had asked for",
    duplicated_unflagged: "Duplicates without the redelivered flag",
    out_of_order: "First deliveries that a later message of the same producer had overtaken",
    damaged: "Deliveries whose body was not the one sent",
    foreign: "Deliveries of messages that this run did not send",
    lost_in_crash: "Auto-acked deliveries that died unfinished with their consumer",
    crashes: "Consumer crashes that the scenario asked for",
    disconnects: "Connections that ended unexpectedly",
}

/// Messages a second.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Rates {
    pub send_rate: f64,
    pub confirm_rate: f64,
    pub receive_rate: f64,
    pub completion_rate: f64,
}

impl AddAssign for Rates {
    fn add_assign(&mut self, other: Self) {
        self.send_rate += other.send_rate;
        self.confirm_rate += other.confirm_rate;
        self.receive_rate += other.receive_rate;
        self.completion_rate += other.completion_rate;
    }
}

impl Rates {
    pub(crate) fn new(counts: &Counts, seconds: f64) -> Self {
        let rate = |count: u64| count as f64 / seconds;
        Self {
            send_rate: rate(counts.sent),
            confirm_rate: rate(counts.confirmed),
            receive_rate: rate(counts.received),
            completion_rate: rate(counts.completed),
        }
    }
}

/// One interval of a run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sample {
    /// Seconds from the start of the run to the end of the interval.
    pub time: f64,
    pub warming_up: bool,
    /// Jobs that had been published and not yet finished when the interval ended.
    /// One of several instances has less than none if it finished more than it published.
    pub backlog: i64,
    #[serde(skip)]
    pub counts: Counts,
    #[serde(flatten)]
    pub rates: Rates,
    pub latency_us: Latency,
    pub completion_latency_us: Latency,
    pub confirm_latency_us: Latency,
}

/// One reading of the broker's metrics.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    /// Seconds from the start of the run.
    pub time: f64,
    /// How many were busy since the reading before.
    pub cores: Option<f64>,
    pub memory_bytes: f64,
}

/// How hard the generator itself was working.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Generator {
    /// The share of its time that the busiest thread had work to do.
    pub busy: f64,
    /// How late messages were sent while nothing but the generator held them up.
    pub lag_p99_us: f64,
    pub was_the_limit: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsumerGroup {
    pub name: String,
    pub completion_rate: f64,
}
