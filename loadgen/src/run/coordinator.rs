//! Takes the flows of a run through its phases together, and decides when each phase is over.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::context::Phase;
use super::drain::{close_accounts, drain};
use super::flow::{OUTAGE, QUIET, RunningFlow};
use super::recorder::Recorder;
use super::rendezvous::await_instances;
use super::shared::Shared;
use super::timeline::Timeline;
use crate::clock::{self, MILLISECOND, NEVER, Nanos, SECOND, nanos};
use crate::report::Setting;
use crate::usage::UsageMonitor;
use crate::{Error, Report, Sample, Scenario};

/// How long the last jobs of a flow with no target get to finish.
const FINISH_WITHOUT_TARGET: Nanos = SECOND;
/// Someone who has asked to stop does not want to wait.
const FINISH_WHEN_STOPPED: Nanos = 500 * MILLISECOND;

pub(super) fn coordinate<'a>(
    scenario: &Scenario,
    flows: &'a [Shared<'a>],
    setting: &Setting,
    monitor: Option<UsageMonitor>,
    stop: &AtomicBool,
    observer: &mut dyn FnMut(&Sample),
) -> Result<Report, Error> {
    thread::scope(|scope| {
        let mut running = Vec::new();
        for shared in flows {
            running.push(RunningFlow::spawn(scope, shared)?);
            await_connections(shared, stop)?;
        }
        let meeting = scenario.has_instances().then(|| await_instances(scenario, flows[0].endpoints, stop));
        let meeting = meeting.transpose()?;
        let start = clock::now();
        let watch = monitor.map(|monitor| monitor.start(scenario.interval)).transpose()?;
        let mut recorders: Vec<_> =
            flows.iter().map(|shared| Recorder::new(shared.scenario, start)).collect();
        let timeline = load(scenario, start, &mut running, &mut recorders, stop, observer);
        let usage = watch.map(|watch| watch.finish());

        finish_jobs(&mut running, stop);
        let began = clock::now();
        for (flow, recorder) in running.iter().zip(&mut recorders) {
            // Once the workers have answered, they are draining, and no consumer requeues anything more.
            recorder.add_after_load(flow.collect());
        }
        let mut reports = Vec::new();
        for (mut flow, mut recorder) in running.into_iter().zip(recorders) {
            let mut result = drain(&mut flow, began, stop);
            recorder.add_after_load(flow.close()?);
            // Only now, since the refusal of a last message may come while its connection closes.
            result.failure = result.failure.or_else(|| flow.shared.refusal.get().cloned());
            if scenario.has_instances() {
                result.accounts = close_accounts(flow.shared);
            }
            reports.push(recorder.into_report(result, flow.shared, setting));
        }
        if let Some(meeting) = meeting {
            // The broker may have restarted since, which is no fault of the result.
            let _ = meeting.close();
        }

        let mut report = if scenario.flows.is_empty() {
            reports.remove(0)
        } else {
            Report::of_flows(scenario, reports, timeline.into_samples())
        };
        if let Some((samples, warning)) = usage {
            report.set_usage(samples);
            report.warnings.extend(warning);
        }
        report.apply_thresholds();
        Ok(report)
    })
}

fn await_connections(shared: &Shared, stop: &AtomicBool) -> Result<(), Error> {
    while !shared.all_connected() && !stop.load(Relaxed) {
        clock::pause_until(clock::now() + 2 * MILLISECOND);
        if let Some(error) = shared.failure.get() {
            return Err(error.clone());
        }
    }
    Ok(())
}

/// Publishes until the load is over, and returns the timeline of all flows together.
fn load(
    scenario: &Scenario,
    start: Nanos,
    flows: &mut [RunningFlow],
    recorders: &mut [Recorder],
    stop: &AtomicBool,
    observer: &mut dyn FnMut(&Sample),
) -> Timeline {
    let end = scenario.time.map_or(NEVER, |time| start + nanos(time));
    flows.iter_mut().for_each(|flow| flow.start(start, end));

    let mut timeline = Timeline::default();
    let interval = nanos(scenario.interval);
    let mut next_sample = start + interval;
    let mut warm_at = if scenario.warmup.is_zero() { NEVER } else { start + nanos(scenario.warmup) };
    loop {
        let now = clock::pause_until(end.min(next_sample).min(warm_at));
        let is_refused = flows.iter().any(|flow| flow.shared.refusal.get().is_some());
        let mut all_over = true;
        for flow in flows.iter_mut() {
            all_over &= flow.is_load_over(start, now);
        }
        let is_over = now >= end || stop.load(Relaxed) || is_refused || all_over;
        if is_over || now >= next_sample.min(warm_at) {
            for (flow, recorder) in flows.iter().zip(recorders.iter_mut()) {
                recorder.add(flow.collect(), clock::now());
            }
        }
        if now >= next_sample {
            let intervals = recorders.iter_mut().map(Recorder::end_interval);
            let mut sum = intervals.reduce(|sum, interval| sum.plus(interval)).expect("a run has a flow");
            let sample = sum.sample();
            observer(&sample);
            timeline.push(sample);
            next_sample += interval * (1 + (now - next_sample) / interval);
        }
        if is_over {
            return timeline;
        }
        if now >= warm_at {
            recorders.iter_mut().for_each(Recorder::end_warmup);
            warm_at = NEVER;
        }
    }
}

/// Lets consumers work on until each job is done or has missed its flow's target, then starts the drain.
fn finish_jobs(flows: &mut [RunningFlow], stop: &AtomicBool) {
    flows.iter().for_each(|flow| flow.enter(Phase::Finishing));
    let began = clock::now();
    let mut finishing: Vec<_> = flows.iter_mut().collect();
    while !finishing.is_empty() {
        let now = clock::now();
        finishing.retain_mut(|flow| {
            let (shared, scenario) = (flow.shared, flow.shared.scenario);
            // An instance's target may be in another's settings, and so may its producers.
            let (without_target, least_quiet) =
                if scenario.has_instances() { (NEVER, QUIET) } else { (FINISH_WITHOUT_TARGET, 0) };
            let mut allowed = scenario.target_p99.map_or(without_target, nanos);
            allowed = allowed.min(nanos(scenario.drain_time));
            if stop.load(Relaxed) || shared.refusal.get().is_some() {
                allowed = allowed.min(FINISH_WHEN_STOPPED);
            }
            let is_done = shared.all_consumers_finished()
                || (shared.all_producers_finished()
                    && shared.quiet_for(began, now) >= least_quiet
                    && !shared.has_work_left());
            let goes_on = !is_done && now - began < allowed && flow.disconnected_for(now) < OUTAGE;
            if !goes_on {
                flow.enter(Phase::Drain);
            }
            goes_on
        });
        clock::pause_since(began);
    }
}
