//! Runs a scenario.
//!
//! The calling thread declares the topology, steers the flows through the run's phases and judges the
//! result. Each flow has worker threads of its own, and each of those polls its share of the connections.
//!
//! A module uses only those on the lines below its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `coordinator` | Takes all flows through the phases together |
//! | `drain`, `recorder`, `timeline` | Find what was lost; turn measurements into a report |
//! | `flow` | Starts one flow's workers and talks to them |
//! | `worker` | One thread's poll loop |
//! | `producer`, `consumer` | What a connection does |
//! | `session` | A connection that is made again whenever it ends |
//! | `context`, `shared`, `measurements` | What a thread's connections, and a flow's threads, have in common |
//! | `topology`, `layout`, `encode`, `numbering`, `bodies`, `rendezvous` | What is prepared before the load |

mod bodies;
mod consumer;
mod context;
mod coordinator;
mod drain;
mod encode;
mod flow;
mod layout;
mod measurements;
mod numbering;
mod producer;
mod recorder;
mod rendezvous;
mod session;
mod shared;
mod timeline;
mod topology;
mod worker;

use std::sync::atomic::AtomicBool;

use self::layout::Layout;
use self::shared::Shared;
use self::topology::Topology;
use crate::client::Admin;
use crate::report::Setting;
use crate::scenario::Producers;
use crate::usage::UsageMonitor;
use crate::{Endpoint, Error, Report, Sample, Scenario};

/// Runs a scenario until it ends or `stop` is set, and prints nothing.
///
/// Connections are spread over the endpoints, and made again whenever they end: to the next endpoint,
/// if theirs has gone away. `observer` is called after each interval of the load, with the sum of all flows.
pub fn run(
    scenario: &Scenario,
    endpoints: &[Endpoint],
    stop: &AtomicBool,
    mut observer: impl FnMut(&Sample),
) -> Result<Report, Error> {
    scenario.check()?;
    run_loads(scenario, &scenario.loads(), endpoints, stop, &mut observer)
}

/// Runs `loads` together, for the time and with the intervals that `scenario` gives.
pub(crate) fn run_loads(
    scenario: &Scenario,
    loads: &[Scenario],
    endpoints: &[Endpoint],
    stop: &AtomicBool,
    observer: &mut dyn FnMut(&Sample),
) -> Result<Report, Error> {
    Report::check_thresholds(scenario)?;
    let layouts = loads.iter().map(Layout::new).collect::<Result<Vec<_>, _>>()?;
    let endpoints: Vec<_> = endpoints.iter().map(Admin::choose_address).collect();
    let monitor = scenario.broker_metrics.as_deref().map(UsageMonitor::new).transpose()?;

    let mut topologies: Vec<_> =
        loads.iter().zip(&layouts).map(|(load, layout)| Topology::new(load, layout)).collect();
    let declared = Admin::with(&endpoints, |admin| {
        topologies.iter_mut().try_for_each(|topology| topology.create(admin, stop))?;
        Ok(Setting::now(admin.endpoint().to_string(), admin.product()))
    });
    let mut result = declared.and_then(|setting| {
        let flows =
            loads.iter().zip(&topologies).map(|(load, topology)| Shared::new(load, &endpoints, topology));
        let flows = flows.collect::<Result<Vec<_>, _>>()?;
        coordinator::coordinate(scenario, &flows, &setting, monitor, stop, observer)
    });
    for topology in topologies.iter().filter(|topology| topology.has_anything_to_remove()) {
        if let Err(error) = Admin::with(&endpoints, |admin| topology.remove(admin)) {
            if let Ok(report) = &mut result {
                report.warnings.push(format!("the run's queues were not removed: {error}"));
            }
            break;
        }
    }
    result
}

/// The bytes of an average body, and of the properties that each message has.
pub(crate) fn content_bytes(producers: &Producers) -> f64 {
    let file_sizes =
        producers.body_files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len());
    let body = match producers.body_files.len() {
        0 => producers.size.values().map(|size| size.mean()).fold(0.0, f64::max),
        files => file_sizes.sum::<u64>() as f64 / files as f64,
    };
    let sets = encode::property_sets(producers).unwrap_or_default();
    body + sets.iter().map(Vec::len).sum::<usize>() as f64 / sets.len().max(1) as f64
}
