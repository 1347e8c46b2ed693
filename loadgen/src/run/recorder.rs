//! Sums the measurements of a flow's workers into intervals and, at the end, a report.

use std::mem::replace;

use super::drain::DrainResult;
use super::measurements::Measurements;
use super::shared::Shared;
use super::timeline::{Interval, Timeline};
use crate::Scenario;
use crate::clock::{self, MILLISECOND, Nanos, seconds};
use crate::report::{Account, Buckets, ConsumerGroup, Counts, Generator, Latency, Rates, Report, Setting};

/// A thread that worked for this share of its time could not have gone faster.
const SATURATED: f64 = 0.95;
/// How much less a message might cost the generator in the larger batches of a faster broker.
const BATCHING_GAIN: f64 = 4.0;
/// Less lag than this is taken for the noise of a shared machine, in microseconds.
const NEGLIGIBLE_LAG: f64 = 50_000.0;

/// A stretch of the load, and what happened in it.
struct Period {
    from: Nanos,
    to: Nanos,
    measured: Measurements,
}

impl Period {
    fn new(scenario: &Scenario, at: Nanos) -> Self {
        Self { from: at, to: at, measured: Measurements::new(scenario) }
    }

    fn seconds_until(&self, end: Nanos) -> f64 {
        seconds(end.saturating_sub(self.from).max(MILLISECOND))
    }
}

pub(super) struct Recorder<'a> {
    scenario: &'a Scenario,
    whole: Period,
    /// Since the warm-up ended.
    warm: Period,
    interval: Period,
    after_load: Measurements,
    timeline: Timeline,
}

impl<'a> Recorder<'a> {
    pub fn new(scenario: &'a Scenario, start: Nanos) -> Self {
        let [whole, warm, interval] = [(); 3].map(|()| Period::new(scenario, start));
        let after_load = Measurements::new(scenario);
        Self { scenario, whole, warm, interval, after_load, timeline: Timeline::default() }
    }

    pub fn add(&mut self, mut workers: Vec<Measurements>, now: Nanos) {
        for period in [&mut self.whole, &mut self.warm, &mut self.interval] {
            workers.iter_mut().for_each(|worker| period.measured.add(worker));
            period.to = now;
        }
    }

    /// What follows the load counts toward no rate. Its latencies do count, being those that waited longest.
    pub fn add_after_load(&mut self, workers: Vec<Measurements>) {
        workers.into_iter().for_each(|mut worker| self.after_load.add(&mut worker));
    }

    pub fn end_warmup(&mut self) {
        self.warm = Period::new(self.scenario, self.warm.to);
    }

    pub fn end_interval(&mut self) -> Interval {
        let next = Period::new(self.scenario, self.interval.to);
        let Period { from, to, measured } = replace(&mut self.interval, next);
        let mut interval = Interval {
            time: self.whole.seconds_until(to),
            seconds: seconds(to - from),
            warming_up: from < self.whole.from + clock::nanos(self.scenario.warmup),
            backlog: self.backlog(),
            measured,
        };
        self.timeline.push(interval.sample());
        interval
    }

    /// The jobs that have been published, and have been neither acked nor given up.
    fn backlog(&mut self) -> i64 {
        let measured = &mut self.whole.measured;
        let acked = measured.completion.histogram().len();
        let counts = &measured.counts;
        let queued =
            counts.sent.saturating_sub(counts.nacked + counts.returned) * self.scenario.copies() as u64;
        // Another instance counts the messages that it sent, and the merge adds them up.
        let foreign = if self.scenario.has_instances() { 0 } else { counts.foreign };
        (queued + foreign + counts.duplicated) as i64
            - (acked + counts.lost_in_crash) as i64
            - measured.given_up
    }

    pub fn into_report(self, mut drained: DrainResult, shared: &Shared, setting: &Setting) -> Report {
        let Self { scenario, mut whole, mut warm, mut after_load, .. } = self;
        whole.measured.add_timings(&mut after_load);
        warm.measured.add_timings(&mut after_load);
        let mut counts = whole.measured.counts.clone();
        counts += &after_load.counts;
        let finished = whole.measured.completion.histogram().len();
        let given_up = u64::try_from(whole.measured.given_up + after_load.given_up).unwrap_or(0);
        let unfinished = given_up + never_delivered(scenario, &counts, &drained);
        let unconfirmed = whole.measured.unconfirmed + after_load.unconfirmed;

        // A side that ends before the run does is rated up to its last message. If little of its work
        // came after the warm-up, all of it is measured.
        let is_brief = |until: Nanos| warm.seconds_until(until) < scenario.warmup.as_secs_f64();
        let wanted =
            scenario.producers.messages.map(|each| each.saturating_mul(scenario.producer_channels() as u64));
        let sent_until =
            Some(whole.measured.finished_sending).filter(|&at| at > 0 && wanted == Some(counts.sent));
        let sending = if sent_until.is_some_and(is_brief) { &whole } else { &warm };
        let sending =
            Rates::new(&sending.measured.counts, sending.seconds_until(sent_until.unwrap_or(whole.to)));
        let stops_early = sent_until.is_some()
            || scenario.exit_when_idle.is_some()
            || scenario.consumers.iter().any(|group| group.messages.is_some());
        let handled_until = stops_early.then_some(whole.measured.last_handled);
        let period = if handled_until.is_some_and(is_brief) { &mut whole } else { &mut warm };
        let seconds = period.seconds_until(period.to);
        let receiving =
            Rates::new(&period.measured.counts, period.seconds_until(handled_until.unwrap_or(period.to)));

        let measured = &mut period.measured;
        let latency_us = Latency::of_run(measured.latency.histogram());
        let job_p99_us = Latency::p99_of_all_jobs(measured.completion.histogram(), finished, unfinished);
        let finished_buckets = Buckets::new(measured.completion.histogram());
        measured.completion.add(&mut measured.cut_short);
        let account = scenario.has_instances().then(|| Account {
            run: shared.run,
            ended: clock::now(),
            queues: std::mem::take(&mut drained.accounts),
            never_queued: never_queued(scenario, &counts),
            given_up: given_up + counts.lost_in_crash,
            is_answered: unconfirmed == 0 && !drained.producers_cut_off,
            latency: Buckets::new(measured.latency.histogram()),
            completion: Buckets::new(measured.completion.histogram()),
            finished: finished_buckets,
            confirm: Buckets::new(measured.confirm.histogram()),
        });
        let mut generator = Generator {
            busy: (clock::seconds(measured.busy.iter().copied().max().unwrap_or(0)) / seconds).min(1.0),
            lag_p99_us: Latency::new(measured.lag.histogram()).p99,
            was_the_limit: false,
        };
        let limit = generator_limit(&generator, &counts, &latency_us);
        generator.was_the_limit = limit.is_some();
        let groups =
            scenario.consumers.iter().zip(&measured.completed_by_group).map(|(group, &completed)| {
                ConsumerGroup { name: group.name.clone(), completion_rate: completed as f64 / seconds }
            });

        let consumer_groups = groups.collect();
        Report {
            name: scenario.name.clone(),
            lost: drained.lost + counts.lost_in_crash,
            unaccounted: drained.unaccounted,
            loss_unknown: why_loss_is_unknown(shared, &counts, &drained, unconfirmed),
            finished,
            unfinished,
            seconds,
            rates: Rates { send_rate: sending.send_rate, confirm_rate: sending.confirm_rate, ..receiving },
            consumer_groups,
            latency_us,
            completion_latency_us: Latency::of_run(measured.completion.histogram()),
            confirm_latency_us: Latency::of_run(measured.confirm.histogram()),
            longest_stall_us: measured.longest_stall.map(micros),
            longest_delivery_gap_us: measured.longest_delivery_gap.map(micros),
            job_p99_us,
            valid: limit.is_none() && drained.failure.is_none(),
            meets_target: scenario.is_on_target(job_p99_us),
            warnings: limit.into_iter().chain(shared.warnings.lock().drain(..)).collect(),
            failure: drained.failure,
            generator,
            setting: setting.clone(),
            scenario: scenario.clone(),
            timeline: self.timeline.into_samples(),
            counts,
            account,
            ..Report::default()
        }
    }
}

fn micros(time: Nanos) -> f64 {
    time as f64 / 1e3
}

fn never_queued(scenario: &Scenario, counts: &Counts) -> u64 {
    (counts.unsent + counts.nacked + counts.returned) * scenario.copies() as u64
}

/// The jobs that fell due and that this run's consumers never had the chance to finish.
fn never_delivered(scenario: &Scenario, counts: &Counts, drained: &DrainResult) -> u64 {
    if scenario.consumer_channels() == 0 {
        return 0;
    }
    never_queued(scenario, counts) + counts.lost_in_crash + drained.lost + drained.unaccounted
        - drained.left_to_others
}

/// A run can rule loss out only if it has seen both ends of every message.
fn why_loss_is_unknown(
    shared: &Shared,
    counts: &Counts,
    drained: &DrainResult,
    unconfirmed: u64,
) -> Option<String> {
    Some(if drained.failure.is_some() || drained.producers_cut_off {
        "the run ended before the broker had answered for every message".into()
    } else if shared.scenario.has_instances() {
        "this is one of several instances, so merge their results".into()
    } else if counts.sent == 0 {
        "this run sent nothing, so it cannot tell what should have arrived".into()
    } else if shared.scenario.consumer_channels() == 0 {
        "this run has no consumer, so it cannot tell what arrived".into()
    } else if drained.unaccounted > 0 {
        format!("{} messages are unaccounted for", drained.unaccounted)
    } else if unconfirmed > 0 {
        format!("{unconfirmed} messages still awaited a confirm when their connection ended")
    } else if counts.foreign > 0 {
        format!("all of this run's messages arrived, but {} deliveries were of another's", counts.foreign)
    } else {
        return None;
    })
}

/// Says how the generator, and not the broker, set the figures, if it did.
fn generator_limit(generator: &Generator, counts: &Counts, latency: &Latency) -> Option<String> {
    let busy = generator.busy * 100.0;
    let share_sent = counts.sent as f64 / (counts.sent + counts.unsent).max(1) as f64;
    let cause = if generator.busy >= SATURATED {
        format!("its busiest thread worked {busy:.0}% of the time")
    } else if counts.unsent > 0 && generator.busy > (BATCHING_GAIN * share_sent).max(0.01) {
        let percent = share_sent * 100.0;
        format!(
            "it took {busy:.0}% of its time to send {percent:.1}% of the set rate, so no broker could get it all"
        )
    } else if generator.lag_p99_us > NEGLIGIBLE_LAG.max(latency.p99 / 2.0) {
        format!("it sent messages {:.0} ms late by itself (p99)", generator.lag_p99_us / 1e3)
    } else {
        return None;
    };
    Some(format!("the generator was the limit: {cause}; give it more --threads or a machine of its own"))
}
