//! Accepts streams at the cluster's port, and passes on those that prove the secret.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leveret_core::cluster::peer::Purpose;
use leveret_core::log::PEERS;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::handshake::Authenticator;
use super::{Calls, PeerMail, PostToControl, ShardStream, StreamEvent, describe};
use crate::net::descriptors::{self, Protocol};
use crate::shared::inbox::{Inbox, Mail};

/// One more than this ends the oldest, so that connections that say nothing cannot keep a node out.
pub(super) const MAX_HANDSHAKES: usize = 128;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub(super) struct Listener {
    authenticator: Arc<Authenticator>,
    shards: Vec<Arc<Inbox>>,
    /// How many streams the shards have been dealt, in turn.
    dealt: AtomicUsize,
    control: PostToControl,
    calls: Calls,
}

impl Listener {
    pub fn new(
        authenticator: Arc<Authenticator>,
        shards: Vec<Arc<Inbox>>,
        control: PostToControl,
        calls: Calls,
    ) -> Arc<Self> {
        Arc::new(Self { authenticator, shards, dealt: AtomicUsize::new(0), control, calls })
    }

    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        let mut handshakes = VecDeque::<(SocketAddr, JoinHandle<()>)>::new();
        loop {
            let Ok((socket, client)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            handshakes.retain(|(_, task)| !task.is_finished());
            if handshakes.len() == MAX_HANDSHAKES
                && let Some((oldest, task)) = handshakes.pop_front()
            {
                task.abort();
                log_refusal(oldest, &io::Error::other("too many others are waiting to prove the secret"));
            }
            let this = Arc::clone(&self);
            let task = tokio::spawn(async move {
                if let Err(error) = this.admit(socket, client).await {
                    log_refusal(client, &error);
                }
            });
            handshakes.push_back((client, task));
            // The handshakes under way get a turn, or a burst of connections would end them all unheard.
            tokio::task::yield_now().await;
        }
    }

    async fn admit(&self, socket: TcpStream, remote: SocketAddr) -> io::Result<()> {
        descriptors::admit(&socket, Protocol::Cluster)?;
        match self.authenticator.accept(socket).await? {
            (stream, Purpose::Control) => (self.control)(StreamEvent::Accepted(remote, Box::new(stream))),
            (stream, Purpose::Calls) => self.calls.serve(stream),
            // This node is rejoining its cluster.
            (_, Purpose::Shard) if self.shards.is_empty() => {}
            (stream, Purpose::Shard) => {
                let shard = &self.shards[self.dealt.fetch_add(1, Relaxed) % self.shards.len()];
                shard.post(Mail::Peer(Box::new(PeerMail::Accepted(remote, ShardStream::detach(stream)?))));
            }
        }
        Ok(())
    }
}

fn log_refusal(client: SocketAddr, error: &io::Error) {
    let reason = &*describe(error);
    // A health check of the port connects and leaves, which is no fault.
    if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) {
        tracing::debug!(%client, reason, "a connection to the cluster's port ended");
    } else {
        tracing::warn!(target: PEERS, %client, reason, "refusing a connection to the cluster's port");
    }
}
