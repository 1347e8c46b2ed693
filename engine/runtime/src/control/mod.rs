//! Runs [`Control`] on a thread of its own, because saving the topology blocks.

mod database;
mod file;
mod handle;
mod log;
mod reserve;
mod runner;
#[cfg(test)]
mod tests;

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use leveret_core::control::{ClusterSettings, Control};
use leveret_core::topology::{ReplicaRecord, Topology, TopologyDefaults};
use leveret_core::types::Now;

pub use self::file::TopologyError;
pub(crate) use self::file::{FILE_NAME, TopologyFile, is_members_directory};
use self::handle::ControlInput;
pub use self::handle::{ChangeError, ControlHandle};
use self::runner::Runner;
pub(crate) use self::runner::Surroundings;
use crate::cluster::{ControlStreams, Network};

/// Control before its thread has started. The stores recover in between, since they need the topology.
pub struct LoadedControl {
    file: TopologyFile,
    control: Control,
    inputs: flume::Receiver<ControlInput>,
    handle: ControlHandle,
    streams: Option<ControlStreams>,
}

impl LoadedControl {
    fn new(data_dir: &Path, shards: usize, (file, mut topology): (TopologyFile, Topology)) -> Self {
        topology.set_default_cluster_name(crate::metrics::default_cluster_name(data_dir).into());
        let topology = Arc::new(topology);
        let (sender, inputs) = flume::unbounded();
        let handle = ControlHandle::new(sender, topology.clone());
        Self { file, control: Control::new(topology, shards), inputs, handle, streams: None }
    }

    /// For a member whose topology is missing or damaged.
    pub(crate) fn without_topology(
        data_dir: &Path,
        defaults: &TopologyDefaults,
    ) -> Result<Self, TopologyError> {
        Ok(Self::new(data_dir, 1, TopologyFile::in_place_of_lost(data_dir, defaults)?))
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.handle.topology()
    }

    /// Whether an earlier run has saved a topology.
    pub(crate) fn holds_data(&self) -> bool {
        !self.file.is_new()
    }

    /// Readies a broker that is to run without a cluster.
    pub(crate) fn stay_alone(&mut self, defaults: &TopologyDefaults) -> Result<(), TopologyError> {
        self.file.check_not_a_member()?;
        // Otherwise a later start without these settings would put `guest` in the place of the chosen user.
        if self.file.is_new() && defaults.login.is_some() && *defaults != TopologyDefaults::default() {
            self.file.commit()?;
        }
        Ok(())
    }

    pub(crate) fn replica(&self) -> &[ReplicaRecord] {
        self.file.replica()
    }

    /// A node that is to run no shards does so in order to rejoin.
    pub(crate) fn enter_cluster(
        &mut self,
        settings: ClusterSettings,
        shards: usize,
        network: &Network,
        now: Now,
    ) {
        let (topology, replica) = (self.topology(), self.file.take_replica());
        self.control = match shards {
            0 => Control::rejoining(topology, settings, replica, now),
            _ => Control::in_cluster(topology, shards, settings, replica, now),
        };
        self.streams = Some(ControlStreams::new(network.dialler(), self.handle.stream_events()));
        self.handle.set_lease(Duration::ZERO);
    }

    /// Calls made before the control thread starts wait for it.
    pub fn handle(&self) -> ControlHandle {
        self.handle.clone()
    }

    /// If a commit fails other than for lack of room, the thread reports that and ends, having answered nothing that is
    /// not safe.
    pub(crate) fn spawn(
        mut self,
        memory_limit: u64,
        engine: impl Surroundings,
    ) -> std::io::Result<ControlThread> {
        self.control.set_memory_limit(memory_limit);
        let handle = self.handle();
        let run = move || {
            let inputs = self.inputs.clone();
            match panic::catch_unwind(AssertUnwindSafe(|| Runner::new(self, &engine).run())) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => engine.fail(error.to_string()),
                Err(_) => engine.fail("the control thread panicked".into()),
            }
            // Dropping what is left tells whoever waits for an answer that none will come.
            inputs.drain();
        };
        let thread = thread::Builder::new().name("control".into()).spawn(run)?;
        Ok(ControlThread { handle, thread })
    }
}

/// Returns the topology that a start in `data_dir` would find, and writes nothing.
pub fn read_topology(data_dir: &Path, defaults: &TopologyDefaults) -> Result<Topology, TopologyError> {
    TopologyFile::read(data_dir, defaults)
}

pub struct ControlThread {
    handle: ControlHandle,
    thread: JoinHandle<()>,
}

impl ControlThread {
    /// Loads the topology in `data_dir`, or starts a new one, and deals its queues to the shards.
    pub fn open(
        data_dir: &Path,
        shards: usize,
        defaults: &TopologyDefaults,
    ) -> Result<LoadedControl, TopologyError> {
        Ok(LoadedControl::new(data_dir, shards, TopologyFile::load(data_dir, shards, defaults)?))
    }

    /// Commits what has been asked for so far, and closes the file.
    pub fn stop(self) {
        let _ = self.handle.inputs.send(ControlInput::Stop);
        self.thread.join().expect("the control thread catches its panics");
    }
}
