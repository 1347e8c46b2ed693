//! How other threads talk to a running engine.

mod reports;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use leveret_core::types::{Now, ShardId, Time};
use leveret_core::{Peer, Shard};

pub use self::reports::{Pager, Stopped};
use crate::EngineError;
use crate::cluster::Calls;
use crate::control::ControlHandle;
use crate::net::acceptor;
use crate::shared::inbox::{Mail, NewConnection};
use crate::shared::{ResourceUsage, SharedState};

/// A way into a running engine from any thread. Its futures run on any async runtime.
#[derive(Clone)]
pub struct Handle {
    pub(crate) shared: Arc<SharedState>,
}

impl Handle {
    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.shared.inboxes.len() as u16).map(ShardId)
    }

    /// Sends `question` at once, to run on the shard between two turns. `None` if the shard has stopped.
    pub fn ask<T, Q>(&self, shard: ShardId, question: Q) -> impl Future<Output = Option<T>> + use<T, Q>
    where
        T: Send + 'static,
        Q: FnOnce(&mut Shard, Now) -> T + Send + 'static,
    {
        let (answer, answered) = flume::bounded(1);
        let question = move |shard: &mut Shard, now| drop(answer.send(question(shard, now)));
        // A node that is rejoining its cluster has no shards.
        if let Some(inbox) = self.shared.inboxes.get(shard.index()) {
            inbox.post(Mail::Question(Box::new(question)));
        }
        async move { answered.recv_async().await.ok() }
    }

    pub fn node_name(&self) -> &Arc<str> {
        &self.shared.node_name
    }

    /// `None` outside a cluster.
    pub fn calls(&self) -> Option<&Calls> {
        self.shared.calls.as_ref()
    }

    pub fn control(&self) -> &ControlHandle {
        &self.shared.control
    }

    /// How long the broker has run. It stands still while the broker is paused, as timeouts must.
    pub fn time(&self) -> Time {
        self.shared.clock.now().time
    }

    pub fn resources(&self) -> ResourceUsage {
        **self.shared.resources.load()
    }

    /// Opens an AMQP connection inside the process, on which `user` may log in with EXTERNAL.
    pub fn attach(&self, user: &str) -> io::Result<UnixStream> {
        if self.shared.inboxes.is_empty() {
            return Err(io::Error::other("this node is rejoining its cluster"));
        }
        let (ours, theirs) = UnixStream::pair()?;
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let peer = Peer { remote: nowhere, local: nowhere, tls: false, identity: Some(user.into()) };
        acceptor::assign(NewConnection { socket: ours.into(), peer, tls: None }, &self.shared);
        Ok(theirs)
    }

    /// False for a node of a cluster that has yet to join it, or has lost touch with a majority.
    pub fn is_serving(&self) -> bool {
        self.shared.is_serving()
    }

    /// Returns why the engine cannot carry on, if it cannot.
    pub fn check(&self) -> Result<(), EngineError> {
        self.shared.failure.cause().map_or(Ok(()), |cause| Err(EngineError::Failed(cause.into())))
    }

    /// Whether the engine has ended in a way that starting it again cures. That is how a node rejoins its cluster.
    pub fn must_restart(&self) -> bool {
        self.shared.failure.is_restart()
    }

    /// Completes if the engine cannot carry on. [`Engine::stop`](crate::Engine::stop) then gives the cause.
    pub async fn failed(&self) {
        self.shared.failure.raised().await;
    }
}
