//! The control thread's loop.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use leveret_core::control::{Control, ControlOutput, Notice};
use leveret_core::types::{Now, ShardId};

use super::LoadedControl;
use super::file::{TopologyError, TopologyFile};
use super::handle::{ControlHandle, ControlInput, ResultSender};
use crate::cluster::ControlStreams;

/// How many requests may share a commit, so that a flood of them cannot put it off.
const MAX_GROUP: usize = 4096;
/// How often a commit that found the disk full is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a stop waits for the cluster to take note of it.
const LEAVE_WITHIN: Duration = Duration::from_secs(2);

/// What the control thread needs of the rest of the engine.
pub(crate) trait Surroundings: Send + 'static {
    fn now(&self) -> Now;
    fn notify(&self, shard: ShardId, notice: Notice);
    fn fail(&self, cause: String);
    /// Ends the engine, which is then to be started again.
    fn restart(&self);
}

pub(super) struct Runner<'a> {
    engine: &'a dyn Surroundings,
    file: TopologyFile,
    control: Control,
    inputs: flume::Receiver<ControlInput>,
    handle: ControlHandle,
    streams: Option<ControlStreams>,
    answers: HashMap<u64, ResultSender>,
    last_submission: u64,
    awaiting_service: Vec<flume::Sender<()>>,
    stop_by: Option<Instant>,
}

impl<'a> Runner<'a> {
    pub fn new(loaded: LoadedControl, engine: &'a dyn Surroundings) -> Self {
        let LoadedControl { file, control, inputs, handle, streams, .. } = loaded;
        let (answers, awaiting_service) = Default::default();
        Self {
            engine,
            file,
            control,
            inputs,
            handle,
            streams,
            answers,
            last_submission: 0,
            awaiting_service,
            stop_by: None,
        }
    }

    pub fn run(mut self) -> Result<(), TopologyError> {
        self.file.refill_reserve();
        let mut may_sleep = false;
        while !self.stop_by.is_some_and(|limit| self.control.has_stopped() || Instant::now() >= limit) {
            let first = if may_sleep { self.next_input(None) } else { None };
            self.control.set_disk_room(self.file.room());
            let inputs = self.inputs.clone();
            for input in first.into_iter().chain(inputs.try_iter()).take(MAX_GROUP) {
                self.take(input);
            }
            // Answers to earlier groups go out first, so that they do not wait for this commit.
            self.turn();
            if let Some(cause) = self.control.failure() {
                self.engine.fail(cause.into());
                break;
            }
            if self.control.must_restart() {
                self.engine.restart();
                break;
            }
            // In a cluster, the end of a commit lets the next turn do more.
            may_sleep = !self.commit()?;
            self.deliver();
        }
        self.file.close()
    }

    /// Waits until control's next deadline at most, or `limit` if it has none.
    fn next_input(&self, limit: Option<Instant>) -> Option<ControlInput> {
        let deadline =
            self.control.next_deadline().map(|due| Instant::now() + due.since(self.engine.now().time));
        match deadline.or(limit) {
            Some(deadline) => self.inputs.recv_deadline(deadline).ok(),
            None => self.inputs.recv().ok(),
        }
    }

    /// Returns whether there was anything to save.
    fn commit(&mut self) -> Result<bool, TopologyError> {
        let Some(writes) = self.control.poll_commit() else { return Ok(false) };
        match self.file.save(&writes) {
            Err(error @ TopologyError::Full { .. }) => self.commit_once_there_is_room(&error)?,
            result => result?,
        }
        self.control.committed();
        Ok(true)
    }

    /// Requests are taken meanwhile, so that those that need the disk are refused rather than left waiting.
    fn commit_once_there_is_room(&mut self, error: &TopologyError) -> Result<(), TopologyError> {
        tracing::warn!("changes to the topology wait: {error}");
        self.control.set_disk_room(0);
        loop {
            let retry_at = Instant::now() + RETRY_PAUSE;
            while Instant::now() < retry_at {
                self.next_input(Some(retry_at)).into_iter().for_each(|input| self.take(input));
                self.turn();
            }
            match self.file.commit() {
                Err(TopologyError::Full { .. }) if self.stop_by.is_none() => {}
                result => return result,
            }
        }
    }

    fn take(&mut self, input: ControlInput) {
        match input {
            ControlInput::Call(call) => self.control.handle(call),
            ControlInput::Submit(changes, answer) => {
                let submission = self.expect_answer(answer);
                self.control.submit(changes, submission);
            }
            ControlInput::Operate(operation, answer) => {
                let submission = self.expect_answer(answer);
                self.control.operate(operation, submission);
            }
            ControlInput::Question(question) => question(&mut self.control),
            ControlInput::AwaitServing(answer) => self.awaiting_service.push(answer),
            ControlInput::Stream(event) => {
                if let Some((streams, peers)) = self.streams.as_mut().zip(self.control.peers()) {
                    streams.handle(event, peers, self.engine.now().time);
                }
            }
            ControlInput::Stop => {
                self.stop_by = Some(Instant::now() + LEAVE_WITHIN);
                self.control.begin_stop();
            }
        }
    }

    fn expect_answer(&mut self, answer: ResultSender) -> u64 {
        self.last_submission += 1;
        self.answers.insert(self.last_submission, answer);
        self.last_submission
    }

    fn turn(&mut self) {
        self.control.turn(self.engine.now());
        self.deliver();
        if self.control.is_serving() {
            self.awaiting_service.drain(..).for_each(|answer| _ = answer.send(()));
        }
    }

    fn deliver(&mut self) {
        if let Some((streams, peers)) = self.streams.as_mut().zip(self.control.peers()) {
            streams.flush(peers);
        }
        while let Some(output) = self.control.poll_output() {
            match output {
                ControlOutput::Publish(topology) => self.handle.topology.store(topology),
                ControlOutput::Notify(shard, notice) => {
                    if let Notice::Lease(until) = notice {
                        self.handle.set_lease(until.since(self.engine.now().wall));
                    }
                    self.engine.notify(shard, notice);
                }
                ControlOutput::Answer { submission, result } => {
                    // Whoever submitted the changes may have stopped waiting.
                    if let Some(sender) = self.answers.remove(&submission) {
                        _ = sender.send(result);
                    }
                }
            }
        }
    }
}
