//! A blocking connection with one channel, to declare, count and delete.

use std::time::Duration;

use leveret_wire::frame::write_method;
use leveret_wire::method::{ChannelOpen, Encode, ExchangeDeclare, QueueDeclare};
use leveret_wire::{Method, ReplyCode};
use mio::{Events, Poll, Token};

use super::{Connection, Endpoint, Event, Options};
use crate::Error;
use crate::clock::{self, Nanos, SECOND};

const CHANNEL: u16 = 1;
/// Deleting a long queue can take RabbitMQ many seconds.
const REPLY_TIMEOUT: Nanos = 60 * SECOND;

#[derive(Clone, Copy, Default)]
pub(crate) struct QueueState {
    pub ready: u64,
    pub consumers: u32,
}

pub(crate) struct Admin<'a> {
    endpoint: &'a Endpoint,
    poll: Poll,
    connection: Connection<'a>,
    /// From the latest `queue.declare-ok`.
    declared: QueueState,
}

impl<'a> Admin<'a> {
    /// Connects, does the job and closes, so that the broker never counts it beside a run's clients.
    pub fn with<T>(
        endpoints: &'a [Endpoint],
        job: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut admin = Self::connect(endpoints)?;
        let result = job(&mut admin)?;
        admin.close().map(|()| result)
    }

    /// Connects to the first of the brokers that is there. If none is, the error is that of the last.
    pub fn connect(endpoints: &'a [Endpoint]) -> Result<Self, Error> {
        let mut result = Err(Error::Settings("no broker was given".into()));
        for endpoint in endpoints {
            result = Self::connect_to(endpoint);
            if !result.as_ref().is_err_and(Error::is_outage) {
                break;
            }
        }
        result
    }

    fn connect_to(endpoint: &'a Endpoint) -> Result<Self, Error> {
        let poll = Poll::new()?;
        let options = Options { name: "loadgen set-up".into(), ..Options::default() };
        let connection = Connection::connect(endpoint, &options, poll.registry(), Token(0), clock::now())?;
        let mut admin = Self { endpoint, poll, connection, declared: QueueState::default() };
        admin.await_replies(1)?;
        admin.call(&ChannelOpen {}).map(|()| admin)
    }

    pub fn close(mut self) -> Result<(), Error> {
        self.connection.close();
        self.await_replies(1)
    }

    /// Of the addresses that a host name has, keeps the first at which a broker answers.
    pub fn choose_address(endpoint: &Endpoint) -> Endpoint {
        let mut endpoint = endpoint.clone();
        while endpoint.addresses.len() > 1
            && matches!(Admin::connect_to(&endpoint).and_then(Admin::close), Err(Error::Unreachable { .. }))
        {
            endpoint.addresses.remove(0);
        }
        endpoint
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.endpoint
    }

    /// The broker's name and version.
    pub fn product(&self) -> &str {
        &self.connection.product
    }

    pub fn call(&mut self, method: &impl Encode) -> Result<(), Error> {
        self.call_each(|out, channel| {
            write_method(out, channel, method);
            1
        })
    }

    /// Sends the methods that `write` appends for the channel, and awaits as many replies as it returns.
    pub fn call_each(&mut self, write: impl FnOnce(&mut Vec<u8>, u16) -> usize) -> Result<(), Error> {
        let replies = write(&mut self.connection.out, CHANNEL);
        self.await_replies(replies)
    }

    pub fn find_queue(&mut self, queue: &str) -> Result<Option<QueueState>, Error> {
        let found = self.exists(&QueueDeclare { queue, passive: true, ..Default::default() })?;
        Ok(found.then_some(self.declared))
    }

    pub fn has_exchange(&mut self, exchange: &str) -> Result<bool, Error> {
        self.exists(&ExchangeDeclare { exchange, kind: "direct", passive: true, ..Default::default() })
    }

    fn exists(&mut self, passive_declare: &impl Encode) -> Result<bool, Error> {
        match self.call(passive_declare) {
            Err(Error::Refused { code, .. }) if code == ReplyCode::NotFound as u16 => {
                self.call(&ChannelOpen {}).map(|()| false)
            }
            result => result.map(|()| true),
        }
    }

    fn await_replies(&mut self, mut awaited: usize) -> Result<(), Error> {
        let mut events = Events::with_capacity(4);
        let deadline = clock::now() + REPLY_TIMEOUT;
        while awaited > 0 {
            self.connection.flush(clock::now())?;
            let wait = self.connection.next_read().min(deadline).saturating_sub(clock::now());
            // A signal only cuts the wait short.
            let _ = self.poll.poll(&mut events, Some(Duration::from_nanos(wait)));
            events.iter().for_each(|event| self.connection.notice(event));
            if !self.connection.read(clock::now())? && clock::now() >= deadline {
                return Err(self.endpoint.unreachable("it stopped answering"));
            }
            self.connection.dispatch(|event, _| {
                if let Event::Method(_, Method::QueueDeclareOk(ok)) = event {
                    self.declared =
                        QueueState { ready: ok.message_count.into(), consumers: ok.consumer_count };
                }
                awaited = awaited.saturating_sub(!matches!(event, Event::Method(0, _)) as usize);
                Ok(())
            })?;
        }
        Ok(())
    }
}
