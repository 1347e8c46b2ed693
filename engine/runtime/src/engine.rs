//! Starting and stopping all of the engine's threads.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use arc_swap::ArcSwap;
use futures_lite::future::block_on;
use leveret_core::control::{ClusterSettings, Recovered};
use leveret_core::stats::SeriesQuota;
use leveret_core::store::{Store, StoreSettings};
use leveret_core::types::Now;
use leveret_core::{Event, MAX_SHARDS, Shard, ShardConfig, StopSequence, StopStep};

use crate::cluster::{Network, NetworkThread};
use crate::config::address_space;
use crate::control::{ControlThread, LoadedControl};
use crate::disk::DataDir;
use crate::net::acceptor::AmqpListener;
use crate::shared::clock::Clock;
use crate::shared::clock_file::ClockFile;
use crate::shared::inbox::{Inbox, Mail};
use crate::shared::{Failure, SharedState};
use crate::shell::ShardThread;
use crate::startup::Startup;
use crate::watchdog::ResourceMonitor;
use crate::{EngineConfig, EngineError, Handle, Runtime, RuntimeChoice, watchdog};

/// The part of the memory limit that messages may fill before they move to disk.
const MESSAGES_PER_LIMIT: u64 = 4;

/// A running broker, less its HTTP side. Dropping it makes a clean stop.
pub struct Engine {
    handle: Handle,
    amqp: Option<AmqpListener>,
    amqps: Option<AmqpListener>,
    shards: Vec<JoinHandle<()>>,
    control: Option<ControlThread>,
    cluster_addr: Option<SocketAddr>,
    network: Option<NetworkThread>,
    watchdog: Option<(flume::Sender<()>, JoinHandle<()>)>,
    /// Keeps the directory locked until every thread has ended.
    data_dir: DataDir,
}

impl Engine {
    /// Binds, recovers and starts the shards. Clients wait until [`Engine::accept_clients`].
    pub fn start(config: EngineConfig) -> Result<Self, EngineError> {
        let shards = shard_count(config.shards)?;
        let memory_ceiling = address_space::memory_ceiling(shards)?;
        let amqp = config.amqp.map(|address| AmqpListener::bind("amqp", address, None)).transpose()?;
        let amqps = config
            .amqps
            .clone()
            .map(|(address, tls)| AmqpListener::bind("amqps", address, Some(tls)))
            .transpose()?;
        // Clients of a lone broker wait while it recovers. Those of a node that may wait long are sent to the others.
        if config.cluster.is_none() {
            amqp.iter().chain(&amqps).try_for_each(AmqpListener::listen)?;
        }
        let network = config.cluster.as_ref().map(Network::bind).transpose()?;

        let startup = Startup::lock(&config.data_dir, network.is_some())?;
        let mut inboxes = inboxes(shards)?;
        let (threads, choice) = ShardThread::start_all(config.runtime, &inboxes)?;
        tracing::info!("the runtime is {choice}");
        let mut monitor = ResourceMonitor::new(&config.data_dir, config.memory_limit, config.disk_free_limit);
        monitor.cap_memory_limit(memory_ceiling);
        let whole_memory_limit = monitor.memory_limit();
        let memory_limit = whole_memory_limit / shards as u64;
        let settings = StoreSettings { sync: config.sync, memory_budget: memory_limit / MESSAGES_PER_LIMIT };
        let (data_dir, mut control, Recovered { stores, batches }) =
            startup.read(shards, &config.defaults, settings)?;
        inboxes.truncate(stores.len());

        let clock_file = ClockFile::in_directory(data_dir.path());
        let clock = Clock::new(clock_file.read());
        clock_file.write(clock.now());
        if let Some((network, cluster)) = network.as_ref().zip(config.cluster.as_ref()) {
            let settings = ClusterSettings {
                name: Arc::clone(&config.node_name),
                address: Arc::clone(&network.advertised),
                peers: cluster.peers.clone(),
                holds_data: control.holds_data(),
                batches,
                seed: random_seed()?,
            };
            control.enter_cluster(settings, stores.len(), network, clock.now());
        }

        let shared = Arc::new(SharedState {
            inboxes,
            clock,
            control: control.handle(),
            dialler: network.as_ref().map(Network::dialler),
            is_joining: network.is_some().into(),
            calls: network.as_ref().map(|network| network.calls.clone()),
            resources: ArcSwap::from_pointee(monitor.check()),
            failure: Failure::new(),
            http_logins: Default::default(),
            login_from: config.login_from,
            node_name: Arc::clone(&config.node_name),
        });
        let handle = Handle { shared: Arc::clone(&shared) };
        let mut engine = Self {
            handle,
            amqp,
            amqps,
            shards: Vec::new(),
            control: None,
            cluster_addr: network.as_ref().map(|network| network.address),
            network: None,
            watchdog: None,
            data_dir,
        };
        let started = engine
            .start_watchdog(monitor, clock_file, config.release_memory)
            .and_then(|()| engine.start_shards(&config, threads, stores, memory_limit))
            .and_then(|()| engine.start_control(control, whole_memory_limit))
            .and_then(|()| network.map_or(Ok(()), |network| engine.start_network(network)));
        // The failure ends the shards that did start, and dropping the engine waits for them.
        started.inspect_err(|error| shared.failure.raise(error.to_string()))?;
        Ok(engine)
    }

    fn start_watchdog(
        &mut self,
        monitor: ResourceMonitor,
        clock_file: ClockFile,
        release_memory: fn(),
    ) -> Result<(), EngineError> {
        let (running, watched) = flume::bounded(0);
        let shared = Arc::clone(&self.handle.shared);
        let run = move || watchdog::run(monitor, &clock_file, release_memory, &shared, &watched);
        let thread =
            thread::Builder::new().name("watchdog".into()).spawn(run).map_err(EngineError::Thread)?;
        // This waits for the first round, so that an alarm that stands at the start blocks the first client.
        running.send(()).expect("the watchdog runs until it is stopped");
        self.watchdog = Some((running, thread));
        Ok(())
    }

    /// `memory_limit` is each shard's part of the broker's.
    fn start_shards(
        &mut self,
        config: &EngineConfig,
        threads: Vec<ShardThread>,
        stores: Vec<Store>,
        memory_limit: u64,
    ) -> Result<(), EngineError> {
        let (shared, shards) = (&self.handle.shared, stores.len());
        let series_quota = SeriesQuota::new(config.metrics_queues);
        for ((id, thread), store) in self.handle.shards().zip(threads).zip(stores) {
            let config = ShardConfig {
                id,
                shards,
                memory_limit,
                settings: config.clients.clone(),
                series_quota: series_quota.clone(),
                seed: random_seed()?,
            };
            let shard = Shard::new(config, shared.control.topology(), store, shared.clock.now());
            let completing = Arc::clone(shared);
            let done = move |completion| completing.inbox(id).post(Mail::Event(Event::Disk(completion)));
            let disk = self.data_dir.spawn_threads(id, done).map_err(EngineError::Thread)?;
            self.shards.push(thread.run(shard, disk, Arc::clone(shared)));
        }
        Ok(())
    }

    fn start_control(&mut self, control: LoadedControl, memory_limit: u64) -> Result<(), EngineError> {
        let thread = control.spawn(memory_limit, Arc::clone(&self.handle.shared));
        self.control = Some(thread.map_err(EngineError::Thread)?);
        Ok(())
    }

    fn start_network(&mut self, network: Network) -> Result<(), EngineError> {
        let shared = &self.handle.shared;
        tracing::info!("the other nodes are to reach this one at {}", network.advertised);
        let thread = network.spawn(shared.inboxes.clone(), shared.control.stream_events());
        self.network = Some(thread.map_err(EngineError::Thread)?);
        Ok(())
    }

    pub fn accept_clients(&mut self) -> Result<(), EngineError> {
        self.handle.shared.is_joining.store(false, Relaxed);
        let mut listeners = self.amqp.iter_mut().chain(&mut self.amqps);
        listeners.try_for_each(|listener| listener.start(Arc::clone(&self.handle.shared)))
    }

    pub fn amqp_addr(&self) -> Option<SocketAddr> {
        self.amqp.as_ref().map(|listener| listener.address)
    }

    pub fn amqps_addr(&self) -> Option<SocketAddr> {
        self.amqps.as_ref().map(|listener| listener.address)
    }

    pub fn cluster_addr(&self) -> Option<SocketAddr> {
        self.cluster_addr
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Closes connections with 320 and records a clean stop. After a failure it only ends the threads.
    pub fn stop(self) -> Result<(), EngineError> {
        let handle = self.handle();
        drop(self);
        handle.check()
    }

    /// Whether every shard that still runs says yes.
    fn all_shards(&self, question: fn(&mut Shard, Now) -> bool) -> bool {
        let shards = self.handle.shards().take(self.shards.len());
        let answers: Vec<_> = shards.map(|shard| self.handle.ask(shard, question)).collect();
        answers.into_iter().all(|answer| block_on(answer).unwrap_or(true))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.amqp.iter_mut().chain(&mut self.amqps).for_each(AmqpListener::stop);
        let shared = Arc::clone(&self.handle.shared);
        let (mut sequence, mut all_agreed) = (StopSequence::new(shared.clock.now().time), true);
        loop {
            match sequence.next_step(all_agreed, shared.clock.now().time) {
                StopStep::AskShards(question) => all_agreed = self.all_shards(question),
                StopStep::Sleep(pause) => thread::sleep(pause),
                StopStep::StopControl => self.control.take().map_or((), ControlThread::stop),
                StopStep::AwaitStores => break,
            }
        }
        // A shard's thread ends when its store has stopped or failed.
        self.shards.drain(..).for_each(|shard| drop(shard.join()));
        if let Some(network) = self.network.take() {
            network.stop();
        }
        if let Some((running, watchdog)) = self.watchdog.take() {
            drop(running);
            drop(watchdog.join());
        }
    }
}

/// Finds out which runtime an engine with these settings would get, by starting its shards' executors.
pub fn choose_runtime(
    wanted: Option<Runtime>,
    shards: Option<NonZeroU16>,
) -> Result<RuntimeChoice, EngineError> {
    let (_threads, choice) = ShardThread::start_all(wanted, &inboxes(shard_count(shards)?)?)?;
    Ok(choice)
}

fn shard_count(wanted: Option<NonZeroU16>) -> Result<usize, EngineError> {
    let cores = || thread::available_parallelism().map_or(1, usize::from).min(MAX_SHARDS);
    match wanted.map_or_else(cores, |shards| shards.get().into()) {
        shards @ ..=MAX_SHARDS => Ok(shards),
        shards => Err(EngineError::TooManyShards(shards)),
    }
}

fn random_seed() -> Result<[u8; 32], EngineError> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| EngineError::Randomness(error.to_string()))?;
    Ok(seed)
}

fn inboxes(shards: usize) -> Result<Vec<Arc<Inbox>>, EngineError> {
    (0..shards).map(|_| Inbox::new().map(Arc::new).map_err(EngineError::Epoll)).collect()
}
