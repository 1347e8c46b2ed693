//! Reading the data directory at a start, and finding out whether a member of a cluster can go on from it.

use std::path::Path;

use leveret_core::control::Recovered;
use leveret_core::store::StoreSettings;
use leveret_core::topology::TopologyDefaults;

use crate::EngineError;
use crate::control::{ControlThread, LoadedControl, TopologyFile, is_members_directory};
use crate::disk::DataDir;

/// A data directory that is locked, and has yet to be read.
pub(crate) struct Startup {
    data_dir: DataDir,
    in_cluster: bool,
    /// A member gets from its peers what it has lost, so damage does not end its start.
    is_member: bool,
}

impl Startup {
    pub fn lock(path: &Path, in_cluster: bool) -> Result<Self, EngineError> {
        let data_dir = DataDir::lock_unchecked(path)?;
        let is_member = in_cluster && is_members_directory(path);
        if !is_member {
            data_dir.check()?;
        }
        Ok(Self { data_dir, in_cluster, is_member })
    }

    /// A node that must rejoin its cluster gets no stores, and so runs no shards.
    pub fn read(
        self,
        shards: usize,
        defaults: &TopologyDefaults,
        settings: StoreSettings,
    ) -> Result<(DataDir, LoadedControl, Recovered), EngineError> {
        let no_stores = || Recovered { stores: Vec::new(), batches: 0 };
        let Some(mut control) = self.read_topology(shards, defaults)? else {
            let control = LoadedControl::without_topology(self.data_dir.path(), defaults)?;
            return Ok((self.data_dir, control, no_stores()));
        };
        let topology = control.topology();
        let recovered = if self.in_cluster {
            let recovered =
                self.data_dir.recover_in_cluster(&topology, control.replica(), shards, settings)?;
            recovered.unwrap_or_else(no_stores)
        } else {
            control.stay_alone(defaults)?;
            Recovered {
                stores: self.data_dir.recover(|id| topology.queue_status(id), shards, settings)?,
                batches: 0,
            }
        };
        Ok((self.data_dir, control, recovered))
    }

    /// `None` if a member has lost it.
    fn read_topology(
        &self,
        shards: usize,
        defaults: &TopologyDefaults,
    ) -> Result<Option<LoadedControl>, EngineError> {
        let path = self.data_dir.path();
        if self.is_member && self.data_dir.has_lost_topology()? {
            tracing::error!("topology.redb is missing, so this node will rejoin its cluster");
            return Ok(None);
        }
        match ControlThread::open(path, shards, defaults) {
            Err(_) if self.is_member && TopologyFile::is_damaged(path) => {
                tracing::error!("topology.redb is damaged, so this node will rejoin its cluster");
                Ok(None)
            }
            opened => Ok(Some(opened?)),
        }
    }
}
