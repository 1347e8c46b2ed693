//! Starting and stopping a whole broker: the engine, its definitions and the HTTP thread.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use leveret_core::topology::{Topology, Vhost};
use leveret_engine::{Engine, Handle, metrics};
use tracing::{info, warn};

use crate::definitions::DefinitionsFiles;
use crate::http::{HttpThread, Listener, RequestLimits};
use crate::tls::Tls;
use crate::{ClusterConfig, Config, api, page, replay, warnings};

/// Why a broker could not start or carry on. It displays as one message, with the remedy if there is one.
#[derive(Debug)]
pub struct Error(anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}

/// A running broker, on threads of its own. Dropping it stops it.
pub struct Broker {
    /// Taken when the broker stops.
    running: Option<(Engine, Option<HttpThread>)>,
    engine: Handle,
    listeners: Vec<(&'static str, SocketAddr)>,
    tls: Option<Arc<Tls>>,
    /// Taken when they are loaded.
    definitions: Option<DefinitionsFiles>,
    admits_clients: bool,
    config: Config,
}

impl Broker {
    /// Recovers the data directory, loads the definitions and returns once clients can connect.
    ///
    /// A node of a cluster first waits for its peers, so start the founders on separate threads.
    pub fn start(config: Config) -> Result<Self, Error> {
        let mut broker = Self::open(config).map_err(Error)?;
        futures_lite::future::block_on(broker.joined());
        while broker.must_restart() {
            broker.restart().map_err(Error)?;
            futures_lite::future::block_on(broker.joined());
        }
        broker.admit_clients().map_err(Error)?;
        Ok(broker)
    }

    /// The first part of a start. A node of a cluster serves HTTP from here on, so that it can say what it waits for.
    pub(crate) fn open(config: Config) -> anyhow::Result<Self> {
        // Whatever can fail quickly goes first, since recovery may take a while.
        config.check()?;
        let tls = Tls::load(&config)?;
        let definitions = config.definitions.as_deref().map(DefinitionsFiles::read).transpose()?;
        let secure = tls.as_ref().map(Tls::server_config);
        let bind =
            |flag, address: Option<_>, tls| address.map(|at| Listener::bind(flag, at, tls)).transpose();
        let http = bind("http", config.http, None)?;
        let https = bind("https", config.https, secure.clone())?;
        let metrics = bind("metrics", config.metrics, None)?;

        let engine = Engine::start(leveret_engine::EngineConfig {
            data_dir: config.data_dir.clone(),
            node_name: config.node_name.clone().unwrap_or_else(metrics::default_node_name).into(),
            cluster: config.cluster.as_ref().map(ClusterConfig::for_engine),
            amqp: config.plain_amqp(),
            amqps: config.amqps.zip(secure),
            login_from: config.tls.as_ref().map(|tls| tls.login_from).unwrap_or_default(),
            shards: config.shards,
            runtime: config.runtime,
            memory_limit: config.memory_limit,
            disk_free_limit: config.disk_free_limit,
            sync: config.sync,
            clients: config.client_settings(),
            defaults: config.topology_defaults(),
            metrics_queues: config.metrics_queues,
            release_memory: config.release_memory,
        })?;
        let address = |listener: &Option<Listener>| listener.as_ref().map(|listener| listener.address);
        let listeners = [
            ("amqp", engine.amqp_addr()),
            ("amqps", engine.amqps_addr()),
            ("http", address(&http)),
            ("https", address(&https)),
            ("metrics", address(&metrics)),
            ("cluster", engine.cluster_addr()),
        ];
        let listeners = listeners.into_iter().filter_map(|(name, address)| Some((name, address?))).collect();
        // From here on, an early return stops the engine by dropping the broker.
        let mut broker = Self {
            engine: engine.handle(),
            running: None,
            listeners,
            tls,
            definitions,
            admits_clients: false,
            config,
        };
        broker.running = Some((engine, None));
        log_topology(&broker.engine.control().topology());
        if broker.config.cluster.is_none() {
            broker.load_definitions()?;
        }

        // The other nodes of a cluster ask this one for its share of the management API, even if it has no HTTP port.
        if http.is_some() || https.is_some() || metrics.is_some() || broker.engine.calls().is_some() {
            let (node, engine) = (
                api::Node::new(broker.engine.clone(), &broker.config, broker.tls.clone(), &broker.listeners),
                broker.engine.clone(),
            );
            let (_, http_thread) = broker.running.as_mut().expect("it has just started");
            *http_thread = Some(HttpThread::spawn(engine.clone(), move || {
                let node = Arc::new(node);
                if let Some(calls) = engine.calls() {
                    tokio::spawn(api::view::answer_other_nodes(Arc::clone(&node), calls.clone()));
                }
                let limits = RequestLimits::new(engine.resources().memory_limit);
                if http.is_some() || https.is_some() {
                    let router = api::routes(node, page::routes().merge(replay::routes()));
                    http.into_iter()
                        .chain(https)
                        .try_for_each(|listener| listener.serve(router.clone(), &limits))?;
                }
                metrics.map_or(Ok(()), |listener| listener.serve(crate::metrics::routes(engine), &limits))
            })?);
        }
        broker.log_listeners(|name| !name.starts_with("amqp"));
        Ok(broker)
    }

    /// Completes once the broker may serve clients, or has failed. Only a node of a cluster has to wait.
    pub(crate) async fn joined(&self) {
        futures_lite::future::or(self.engine.control().serving(), self.failed()).await;
    }

    /// Whether this is a node that has ended a step of rejoining its cluster.
    pub(crate) fn must_restart(&self) -> bool {
        self.engine.must_restart()
    }

    /// Goes back to where [`Self::open`] leaves off.
    pub(crate) fn restart(&mut self) -> anyhow::Result<()> {
        info!("starting again, to go on with rejoining the cluster");
        // The error only says that it must restart.
        _ = self.halt();
        // A port that the system chose is kept.
        let mut config = self.config.clone();
        config.amqp = self.address("amqp").unwrap_or(config.amqp);
        (config.amqps, config.metrics) = (self.amqps_addr(), self.metrics_addr());
        (config.http, config.https) = (self.http_addr(), self.https_addr());
        if let Some((cluster, address)) = config.cluster.as_mut().zip(self.cluster_addr()) {
            cluster.listen = address;
        }
        let mut reopened = Self::open(config)?;
        reopened.definitions = self.definitions.take();
        *self = reopened;
        Ok(())
    }

    /// The rest of a start, once [`Self::joined`] has completed.
    pub(crate) fn admit_clients(&mut self) -> anyhow::Result<()> {
        self.engine.check()?;
        if std::mem::replace(&mut self.admits_clients, true) {
            return Ok(());
        }
        self.load_definitions()?;
        for warning in warnings::about(&self.config, &self.engine.control().topology()) {
            warn!("{warning}");
        }
        self.running.as_mut().expect("it has not been stopped").0.accept_clients()?;
        self.log_listeners(|name| name.starts_with("amqp"));
        Ok(())
    }

    fn load_definitions(&mut self) -> anyhow::Result<()> {
        self.definitions.take().map_or(Ok(()), |files| files.load(self.engine.control()))
    }

    fn log_listeners(&self, is_open: fn(&str) -> bool) {
        for (listener, address) in self.listeners.iter().filter(|(name, _)| is_open(name)) {
            info!(%listener, %address, "listening");
        }
    }

    /// Where AMQP clients connect.
    ///
    /// # Panics
    /// If [`Config::amqp_off`] was set.
    pub fn amqp_addr(&self) -> SocketAddr {
        self.address("amqp").expect("the AMQP listener is on")
    }

    /// Where AMQP clients connect with TLS, if that is on.
    pub fn amqps_addr(&self) -> Option<SocketAddr> {
        self.address("amqps")
    }

    /// Where the management API and the live page are, if they are on.
    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.address("http")
    }

    /// Where the management API and the live page are with TLS, if that is on.
    pub fn https_addr(&self) -> Option<SocketAddr> {
        self.address("https")
    }

    /// Where Prometheus finds `/metrics`, if that is on.
    pub fn metrics_addr(&self) -> Option<SocketAddr> {
        self.address("metrics")
    }

    /// Where the other nodes connect, if this is a node of a cluster.
    pub fn cluster_addr(&self) -> Option<SocketAddr> {
        self.address("cluster")
    }

    fn address(&self, listener: &str) -> Option<SocketAddr> {
        self.listeners.iter().find(|(name, _)| *name == listener).map(|&(_, address)| address)
    }

    /// Reads the TLS files again, for connections made from now on. On an error, the old ones stay in use.
    pub fn reload_tls(&self) -> Result<(), Error> {
        self.tls.as_ref().map_or(Ok(()), |tls| tls.reload().map_err(Error))
    }

    /// Completes, on any async runtime, if the broker cannot carry on, as after a disk error.
    /// [`stop`](Self::stop) then gives the cause. A node that finds that it has lost data ends so too, and
    /// rejoins its cluster when it is started again.
    pub async fn failed(&self) {
        self.engine.failed().await;
    }

    /// Closes every connection with code 320, saves what is left to save and unlocks the data directory.
    pub fn stop(mut self) -> Result<(), Error> {
        self.halt()
    }

    fn halt(&mut self) -> Result<(), Error> {
        let Some((engine, http_thread)) = self.running.take() else { return Ok(()) };
        drop(http_thread);
        engine.stop().map_err(|error| Error(error.into()))
    }
}

fn log_topology(topology: &Topology) {
    let sum = |count: fn(&Vhost) -> usize| topology.vhosts().map(count).sum::<usize>();
    info!(
        vhosts = topology.vhosts().count(),
        users = topology.users().count(),
        queues = sum(|vhost| vhost.queues().len()),
        exchanges = sum(|vhost| vhost.exchanges().len()),
        bindings = sum(|vhost| vhost.bindings().count()),
        "loaded the topology"
    );
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.halt() {
            tracing::error!("{error}");
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Broker").field("listeners", &self.listeners).finish_non_exhaustive()
    }
}
