//! The broker as a process: its descriptor limit, its signals and its exit.

use std::panic::resume_unwind;
use std::thread;

use anyhow::Result;
use futures_util::future::{join_all, select_all};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};

use super::flags::Flags;
use super::{allocator, file, log, systemd, variables};
use crate::{Broker, Config};

pub fn run(flags: &Flags) -> Result<()> {
    let config = flags.to_config()?;
    log::start(&flags.log)?;
    for warning in variables::ignored(&file::settings()) {
        warn!("{warning}");
    }
    until_signalled(vec![config], |_| Ok(()))
}

/// Runs brokers until they are told to stop or one fails. Only the demo has more than one. `started` is called once
/// clients can connect, and what it returns is dropped before the brokers stop.
pub fn until_signalled<T>(configs: Vec<Config>, started: impl FnOnce(&[Broker]) -> Result<T>) -> Result<()> {
    // Each connection takes a descriptor, and the usual soft limit is only 1,024.
    let max_open_files = rlimit::increase_nofile_limit(u64::MAX)?;
    let version = env!("CARGO_PKG_VERSION");
    for config in &configs {
        info!(%version, data_dir = %config.data_dir.display(), max_open_files, "Leveret is starting");
    }

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // Installed first, so that a signal that comes during recovery is obeyed right after it.
        let mut signals = Signals::install(configs.iter().any(|config| config.tls.is_some()))?;
        let mut brokers = side_by_side(configs, Broker::open)?;
        tokio::spawn(allocator::return_free_pages());
        let (mut started, mut while_running) = (Some(started), None);
        loop {
            let has_joined = tokio::select! {
                biased;
                _ = join_all(brokers.iter().map(Broker::joined)) => true,
                () = signals.until_stop(&brokers) => false,
            };
            if has_joined && !brokers.iter().any(Broker::must_restart) {
                brokers.iter_mut().try_for_each(Broker::admit_clients)?;
                while_running =
                    started.take().map(|started| started(&brokers)).transpose()?.or(while_running);
                info!("ready");
                systemd::notify(systemd::READY);
                signals.until_stop(&brokers).await;
            }
            if signals.is_stopping || !brokers.iter().any(Broker::must_restart) {
                break;
            }
            brokers.iter_mut().filter(|broker| broker.must_restart()).try_for_each(Broker::restart)?;
        }
        drop(while_running);
        systemd::notify(systemd::STOPPING);
        side_by_side(brokers, |broker| Ok(broker.stop()?))?;
        crate::log::report_omitted();
        info!("stopped");
        log::flush();
        Ok(())
    })
}

/// Nodes start and stop together, so that none has to find the others missing. One needs no thread for that.
fn side_by_side<T: Send, U: Send>(mut items: Vec<T>, act: fn(T) -> Result<U>) -> Result<Vec<U>> {
    thread::scope(|scope| {
        let last = items.pop();
        let others: Vec<_> = items.into_iter().map(|item| scope.spawn(move || act(item))).collect();
        let last = last.map(act);
        let others =
            others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        others.chain(last).collect()
    })
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    has_tls: bool,
    is_stopping: bool,
}

impl Signals {
    fn install(has_tls: bool) -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            has_tls,
            is_stopping: false,
        })
    }

    /// Completes on a signal to stop, or if a broker fails.
    async fn until_stop(&mut self, brokers: &[Broker]) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => break info!("stopping on SIGTERM"),
                _ = self.interrupt.recv() => break info!("stopping on SIGINT"),
                _ = select_all(brokers.iter().map(|broker| Box::pin(broker.failed()))) => return,
                _ = self.hangup.recv() => match brokers.iter().try_for_each(Broker::reload_tls) {
                    Ok(()) if self.has_tls => info!("reloaded the TLS certificates"),
                    Ok(()) => info!("SIGHUP reloads TLS certificates, and there are none"),
                    Err(cause) => error!("kept the old TLS certificates: {cause}"),
                },
            }
        }
        self.is_stopping = true;
    }
}
