//! What all of the engine's threads can reach.

pub(crate) mod clock;
pub(crate) mod clock_file;
pub(crate) mod inbox;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use arc_swap::ArcSwap;
use leveret_core::Event;
use leveret_core::control::Notice;
use leveret_core::types::{Now, ShardId};

use crate::LoginFrom;

use self::clock::Clock;
use self::inbox::{Inbox, Mail};
use crate::cluster::{Calls, Dialler};
use crate::control::{ControlHandle, Surroundings};
use crate::metrics::HttpLogins;

const RESTART: &str = "this node has lost data, and must be started again to rejoin its cluster";

pub(crate) struct SharedState {
    pub inboxes: Vec<Arc<Inbox>>,
    pub clock: Clock,
    pub control: ControlHandle,
    /// `None` outside a cluster.
    pub dialler: Option<Dialler>,
    /// Set while a node of a cluster is starting, until it listens for clients.
    pub is_joining: AtomicBool,
    pub calls: Option<Calls>,
    pub resources: ArcSwap<ResourceUsage>,
    pub failure: Failure,
    pub http_logins: HttpLogins,
    pub login_from: LoginFrom,
    pub node_name: Arc<str>,
}

impl SharedState {
    pub fn is_serving(&self) -> bool {
        !self.is_joining.load(Relaxed) && self.control.is_serving()
    }

    pub fn inbox(&self, shard: ShardId) -> &Inbox {
        &self.inboxes[shard.index()]
    }
}

impl Surroundings for Arc<SharedState> {
    fn now(&self) -> Now {
        self.clock.now()
    }

    fn notify(&self, shard: ShardId, notice: Notice) {
        self.inbox(shard).post(Mail::Event(Event::Control(notice)));
    }

    fn fail(&self, cause: String) {
        self.failure.raise(cause);
    }

    fn restart(&self) {
        self.failure.raise(RESTART.into());
    }
}

/// The process's memory and the disk's free space, as the watchdog last found them. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceUsage {
    pub memory_alarm: bool,
    pub disk_alarm: bool,
    pub resident: u64,
    pub memory_limit: u64,
    pub disk_free: u64,
    pub disk_free_limit: u64,
}

/// The first thing that went wrong. Any failure ends every shard, rather than leave half a broker.
pub(crate) struct Failure {
    cause: OnceLock<String>,
    /// Nothing is ever sent on this channel. Dropping the sender wakes every task that waits on `ended`.
    alive: Mutex<Option<flume::Sender<()>>>,
    ended: flume::Receiver<()>,
}

impl Failure {
    pub fn new() -> Self {
        let (alive, ended) = flume::bounded(0);
        Self { cause: OnceLock::new(), alive: Mutex::new(Some(alive)), ended }
    }

    pub fn raise(&self, cause: String) {
        self.cause.get_or_init(|| cause);
        self.alive.lock().expect("nothing panics while holding it").take();
    }

    pub fn cause(&self) -> Option<&str> {
        self.cause.get().map(String::as_str)
    }

    pub fn is_restart(&self) -> bool {
        self.cause() == Some(RESTART)
    }

    pub async fn raised(&self) {
        let _ = self.ended.recv_async().await;
    }
}
