//! The summary of one run.

use leveret_loadgen::report::{Latency, ThresholdResult};
use leveret_loadgen::scenario::{Consumers, is_micros};
use leveret_loadgen::{Report, Scenario};

use super::{Finding, Outcome, Summary, Table, circumstances, one_line};
use crate::output::units::{bytes, count, micros};

pub fn of_run(report: &Report) -> Summary {
    let mut circumstances = circumstances(&report.setting);
    circumstances.extend(describe_loads(&report.scenario));
    circumstances.push(("Measured", format!("{:.1} s", report.seconds)));
    let groups = report.consumer_groups.iter().filter(|_| report.consumer_groups.len() > 1);
    let groups = groups.map(|group| [group.name.clone(), count(group.completion_rate)]);
    let usage = [
        report.broker_cores.map(|cores| ["CPU, on average".into(), format!("{cores:.2} cores")]),
        report.broker_memory_bytes.map(|memory| ["memory, at most".into(), bytes(memory)]),
    ];
    Summary {
        title: if report.name == Scenario::default().name {
            "A load test".into()
        } else {
            report.name.clone()
        },
        circumstances,
        verdict: verdict(report),
        warnings: report.warnings.clone(),
        key_figures: key_figures(report),
        tables: vec![
            flows(report),
            totals(report),
            Table::new(["Consumers", "completed a second"], groups),
            latencies(report),
            stalls(report),
            Table::new(["Broker", "used"], usage.into_iter().flatten()),
        ],
    }
}

fn key_figures(report: &Report) -> Vec<(&'static str, String)> {
    let p99 = if report.flows.len() > 1 { "p99 of the slowest flow" } else { "p99 to the final ack" };
    let mut figures = vec![
        ("sent a second", count(report.rates.send_rate)),
        ("completed a second", count(report.rates.completion_rate)),
        (p99, report.job_p99_us.map_or("none".into(), micros)),
        ("unfinished", count(report.unfinished as f64)),
        (
            "lost",
            if report.lost == 0 && report.loss_unknown.is_some() {
                "unknown".into()
            } else {
                count(report.lost as f64)
            },
        ),
    ];
    figures.extend(report.broker_cores.map(|cores| ("broker cores", format!("{cores:.2}"))));
    figures.extend(report.broker_memory_bytes.map(|memory| ("broker memory", bytes(memory))));
    figures
}

/// One run of a study, as it ends.
pub fn trial_line(label: &str, report: &Report) -> String {
    let part = |flow: &Report| {
        let name = if report.flows.is_empty() { String::new() } else { format!("{} ", flow.name) };
        let (rate, p99) = (count(flow.rates.completion_rate), micros(flow.completion_latency_us.p99));
        format!("{name}{rate} completed a second, p99 {p99}{}", if flow.valid { "" } else { " (invalid)" })
    };
    one_line(&format!("{label}: {}", report.each_flow().iter().map(part).collect::<Vec<_>>().join("; ")))
}

pub(super) fn describe_loads(scenario: &Scenario) -> Vec<(&'static str, String)> {
    let describe = |load: Scenario| {
        let (producers, channels) = (&load.producers, load.producer_channels());
        let rate = producers.rate.as_ref().map(|rate| count(rate.mean() * channels as f64));
        let mut parts = vec![
            rate.map_or("as fast as possible".into(), |rate| format!("{rate} messages a second")),
            format!("{} bytes{}", producers.size, if producers.persistent { ", persistent" } else { "" }),
            several(channels, "producer"),
            several(load.queues.total(), if load.queues.is_quorum() { "quorum queue" } else { "queue" }),
        ];
        parts.extend((load.copies() > 1).then(|| "a copy in each".into()));
        parts.extend(producers.confirm.map(|window| format!("{window} confirms in flight")));
        parts.extend(load.consumers.iter().filter(|group| group.count > 0).flat_map(describe_consumers));
        ("Load", format!("{}: {}", load.name, parts.join(", ")))
    };
    scenario.loads().into_iter().map(describe).collect()
}

fn describe_consumers(group: &Consumers) -> Vec<String> {
    let consumers = several(group.count * usize::from(group.channels), "consumer");
    let window = match group.prefetch {
        _ if group.auto_ack => "auto-ack".into(),
        0 => "no prefetch limit".into(),
        prefetch => format!("a prefetch of {prefetch}"),
    };
    let mut parts = vec![format!("{consumers} with {window} and a handler of {}", group.handler)];
    parts.extend((group.workers > 1).then(|| format!("{} workers each", group.workers)));
    let shares = [(group.nack, "nacked"), (group.poison, "poison"), (group.forget, "never acked")];
    let failures = shares.into_iter().filter(|(share, _)| *share > 0.0);
    parts.extend(failures.map(|(share, what)| format!("{}% {what}", (share * 100.0) as f32)));
    parts.extend(
        group.crash_every.map(|every| format!("a crash every {}", several(every as usize, "message"))),
    );
    parts
}

pub(super) fn several(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as f64), if number == 1 { "" } else { "s" })
}

pub(super) fn verdict(report: &Report) -> Vec<Finding> {
    let mut verdict = Vec::new();
    verdict.extend(
        report
            .failure
            .iter()
            .map(|why| Finding::check("completion", false, format!("The run FAILED: {why}."))),
    );
    verdict.push(loss(report));
    for flow in report.each_flow() {
        let finding = target(flow);
        verdict.extend(if report.flows.is_empty() {
            finding
        } else {
            finding.map(|found| found.about(&flow.name))
        });
    }
    verdict.extend(report.thresholds.iter().map(threshold));
    let (validity, outcome) = match report.valid {
        true => ("valid", Outcome::Passed),
        // A threshold would be judging the generator.
        false if !report.thresholds.is_empty() => ("INVALID", Outcome::Failed),
        false => ("INVALID", Outcome::Unknown),
    };
    let sentence =
        format!("The run is {validity}; the generator was {:.0}% busy.", report.generator.busy * 100.0);
    verdict.push(Finding::new("validity", outcome, sentence));
    verdict
}

fn loss(report: &Report) -> Finding {
    if report.lost_or_damaged() {
        let [lost, damaged] = [report.lost, report.counts.damaged].map(|total| count(total as f64));
        Finding::check("loss", false, format!("LOSS: {lost} lost and {damaged} damaged."))
    } else if let Some(why) = &report.loss_unknown {
        Finding::new("loss", Outcome::Unknown, format!("Loss cannot be ruled out: {why}."))
    } else {
        Finding::check("loss", true, "Nothing was lost.")
    }
}

fn target(flow: &Report) -> Option<Finding> {
    if flow.account.is_some() {
        let sentence = "The target is judged when the instances' results are merged.";
        return flow.scenario.target_p99.map(|_| Finding::new("target", Outcome::Unknown, sentence));
    }
    let [unfinished, all] = [flow.unfinished, flow.unfinished + flow.finished].map(|jobs| count(jobs as f64));
    let unfinished =
        (flow.unfinished > 0).then(|| format!("{unfinished} of {all} jobs were left unfinished"));
    let Some(target) = flow.scenario.target_p99 else {
        return unfinished.map(|text| Finding::new("unfinished jobs", Outcome::Unknown, text + "."));
    };
    let outcome = format!("{} the target of {target:?}", if flow.meets_target { "meets" } else { "MISSES" });
    let sentence = match (flow.job_p99_us.map(micros), unfinished) {
        (Some(p99), None) => format!("A p99 of {p99} {outcome}."),
        (Some(p99), Some(unfinished)) => format!("A p99 of {p99} {outcome}; {unfinished}."),
        (None, Some(unfinished)) => format!("{unfinished}, so the run {outcome}."),
        (None, None) => format!("No message was timed, so the run {outcome}."),
    };
    Some(Finding::check("target", flow.meets_target, sentence))
}

pub(super) fn threshold(ThresholdResult { threshold, value, passed }: &ThresholdResult) -> Finding {
    let value = match *value {
        None => "not measured".into(),
        Some(value) if is_micros(&threshold.figure) => micros(value),
        Some(value) if threshold.figure.ends_with("_bytes") => bytes(value),
        Some(value) => ((value * 1e3).round() / 1e3).to_string(),
    };
    let outcome = if *passed { "holds" } else { "FAILS" };
    Finding::check(
        threshold.to_string(),
        *passed,
        format!("The threshold {threshold} {outcome}: it was {value}."),
    )
}

fn flows(report: &Report) -> Table {
    let row = |flow: &Report| {
        let [sent, completed, unfinished, lost] =
            [flow.rates.send_rate, flow.rates.completion_rate, flow.unfinished as f64, flow.lost as f64]
                .map(count);
        let [p50, p99] = [flow.completion_latency_us.p50, flow.completion_latency_us.p99].map(micros);
        let target = flow.scenario.target_p99.map(|target| micros(target.as_secs_f64() * 1e6));
        [flow.name.clone(), sent, completed, p50, p99, target.unwrap_or_default(), unfinished, lost]
    };
    Table::new(
        ["Flow", "sent/s", "completed/s", "p50", "p99", "target", "unfinished", "lost"],
        report.flows.iter().map(row),
    )
}

fn totals(report: &Report) -> Table {
    let rates = report.rates;
    let rate_of = |name| match name {
        "sent" => count(rates.send_rate),
        "confirmed" => count(rates.confirm_rate),
        "received" => count(rates.receive_rate),
        "completed" => count(rates.completion_rate),
        _ => String::new(),
    };
    let always = ["sent", "received", "duplicated", "out_of_order", "damaged", "lost"];
    let found =
        [("unfinished", report.unfinished), ("lost", report.lost), ("unaccounted", report.unaccounted)];
    let totals = report.counts.entries().map(|(name, _, total)| (name, total)).chain(found);
    let totals = totals.filter(|(name, total)| *total > 0 || always.contains(name));
    let rows = totals.map(|(name, total)| [name.replace('_', " "), count(total as f64), rate_of(name)]);
    Table::new(["Messages", "total", "a second"], rows)
}

fn stalls(report: &Report) -> Table {
    let waits =
        [("with no confirm", report.longest_stall_us), ("with no delivery", report.longest_delivery_gap_us)];
    let rows = waits.into_iter().filter_map(|(name, wait)| Some([name.into(), micros(wait?)]));
    Table::new(["Longest stall", "lasted"], rows)
}

fn latencies(report: &Report) -> Table {
    let row = |(name, l): (&str, &Latency)| {
        let [p50, p95, p99, p99_9, p99_99, max] = [l.p50, l.p95, l.p99, l.p99_9, l.p99_99, l.max].map(micros);
        [name.into(), p50, p95, p99, p99_9, p99_99, max]
    };
    let stages = [
        ("to the consumer", &report.latency_us),
        ("to the final ack", &report.completion_latency_us),
        ("to the confirm", &report.confirm_latency_us),
    ];
    let rows = stages.into_iter().filter(|(_, latency)| latency.count > 0).map(row);
    Table::new(["Latency", "p50", "p95", "p99", "p99.9", "p99.99", "max"], rows)
}
