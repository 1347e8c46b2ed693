//! How other threads talk to control.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use leveret_core::control::{Call, ClusterStatus, Control, Operation};
use leveret_core::topology::{Change, Rejection, Topology};

use crate::cluster::{PostToControl, StreamEvent};

pub(super) type ResultSender = flume::Sender<Result<(), Rejection>>;

pub(super) enum ControlInput {
    Call(Call),
    Submit(Vec<Change>, ResultSender),
    Operate(Operation, ResultSender),
    Question(Box<dyn FnOnce(&mut Control) + Send>),
    /// Is answered once the node serves.
    AwaitServing(flume::Sender<()>),
    Stream(StreamEvent),
    Stop,
}

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("{}", .0.error.detail)]
    Rejected(Rejection),
    #[error("the broker is stopping")]
    Stopped,
}

#[derive(Clone)]
pub struct ControlHandle {
    pub(super) inputs: flume::Sender<ControlInput>,
    pub(super) topology: Arc<ArcSwap<Topology>>,
    /// A time and not a flag, so that it also runs out while the control thread hangs on its disk.
    lease_until: Arc<Mutex<Option<Instant>>>,
}

impl ControlHandle {
    pub(super) fn new(inputs: flume::Sender<ControlInput>, topology: Arc<Topology>) -> Self {
        Self { inputs, topology: Arc::new(ArcSwap::new(topology)), lease_until: Arc::default() }
    }

    /// Never blocks. Once the thread has stopped, calls go unanswered.
    pub fn call(&self, call: Call) {
        let _ = self.inputs.send(ControlInput::Call(call));
    }

    pub(crate) fn stream_events(&self) -> PostToControl {
        let inputs = self.inputs.clone();
        Arc::new(move |event| drop(inputs.send(ControlInput::Stream(event))))
    }

    /// The newest topology that has been saved. No shard has a newer one.
    pub fn topology(&self) -> Arc<Topology> {
        self.topology.load_full()
    }

    /// Makes all of these changes or none. They are on disk and on every shard when this returns.
    pub async fn submit(&self, changes: Vec<Change>) -> Result<(), ChangeError> {
        self.change(|answer| ControlInput::Submit(changes, answer)).await
    }

    pub async fn operate(&self, operation: Operation) -> Result<(), ChangeError> {
        self.change(|answer| ControlInput::Operate(operation, answer)).await
    }

    /// `None` outside a cluster, and once the broker is stopping.
    pub async fn cluster_status(&self) -> Option<ClusterStatus> {
        self.ask(|control| control.cluster_status()).await.flatten()
    }

    /// Whether the node holds its lease. A broker that is alone needs none.
    pub fn is_serving(&self) -> bool {
        self.lease_until
            .lock()
            .expect("nothing panics while holding it")
            .is_none_or(|end| Instant::now() < end)
    }

    /// Completes once the node holds its lease, and never if control has stopped.
    pub async fn serving(&self) {
        if self.request(ControlInput::AwaitServing).await.is_none() {
            std::future::pending().await
        }
    }

    pub(super) fn set_lease(&self, left: Duration) {
        *self.lease_until.lock().expect("nothing panics while holding it") = Some(Instant::now() + left);
    }

    /// Runs `question` on the control thread. `None` if that has stopped.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Option<T> {
        self.request(|answer| {
            ControlInput::Question(Box::new(move |control| drop(answer.send(question(control)))))
        })
        .await
    }

    async fn change(&self, input: impl FnOnce(ResultSender) -> ControlInput) -> Result<(), ChangeError> {
        self.request(input).await.ok_or(ChangeError::Stopped)?.map_err(ChangeError::Rejected)
    }

    async fn request<T>(&self, input: impl FnOnce(flume::Sender<T>) -> ControlInput) -> Option<T> {
        let (answer, answered) = flume::bounded(1);
        self.inputs.send(input(answer)).ok()?;
        answered.recv_async().await.ok()
    }
}
