//! A blocking AMQP client that works on channel 1.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;

use leveret_wire::client::{self, CHANNEL, ClientProtocol, Event, FRAME_MAX, Login, Reply};
use leveret_wire::frame::PREFIX;
use leveret_wire::method::*;
use leveret_wire::{Frame, Properties, Table, TableBuf};
use socket2::{Domain, Socket, Type};

use super::DEADLINE;

/// Why the channel or the connection ended. The code is 0 if the socket closed without a word.
#[derive(Debug, PartialEq)]
pub struct Closed {
    pub code: u16,
    pub text: String,
}

impl From<io::Error> for Closed {
    fn from(error: io::Error) -> Self {
        assert!(error.kind() != io::ErrorKind::WouldBlock, "the broker did not answer in time");
        Self { code: 0, text: error.to_string() }
    }
}

/// A delivery with its names as text.
#[derive(Debug)]
pub struct Delivery {
    pub exchange: String,
    pub routing_key: String,
    raw: client::Delivery,
}

impl Delivery {
    fn new(raw: client::Delivery) -> Self {
        let [exchange, routing_key] =
            [&raw.exchange, &raw.routing_key].map(|name| String::from_utf8_lossy(name).into());
        Self { exchange, routing_key, raw }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

impl Deref for Delivery {
    type Target = client::Delivery;

    fn deref(&self) -> &client::Delivery {
        &self.raw
    }
}

pub struct Amqp<S = TcpStream> {
    stream: BufReader<S>,
    protocol: ClientProtocol,
    /// Deliveries that arrived while a reply was awaited.
    deliveries: VecDeque<Delivery>,
    nacked: usize,
    /// Whether the last word from the broker was `connection.blocked`.
    pub blocked: bool,
}

impl Amqp {
    pub fn socket(address: SocketAddr) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        Ok(socket)
    }

    /// On loopback the kernel would otherwise take in megabytes on behalf of a client that stops reading.
    pub fn with_small_buffers(address: SocketAddr) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_tcp_mss(1400).unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::try_open(socket.into(), "PLAIN", "\0guest\0guest", "/").unwrap()
    }

    pub fn try_connect(address: SocketAddr, user: &str, password: &str, vhost: &str) -> Result<Self, Closed> {
        Self::try_open(Self::socket(address)?, "PLAIN", &format!("\0{user}\0{password}"), vhost)
    }

    /// A connection of `guest` to `/`, with a `connection_name`.
    #[track_caller]
    pub fn named(address: SocketAddr, name: &str) -> Self {
        let properties = TableBuf::new().with("connection_name", name);
        Self::try_open_with(Self::socket(address).unwrap(), properties, "PLAIN", "\0guest\0guest", "/")
            .unwrap()
    }

    pub fn local_address(&self) -> SocketAddr {
        self.stream.get_ref().local_addr().unwrap()
    }
}

impl<S: Read + Write> Amqp<S> {
    pub fn try_open(stream: S, mechanism: &str, response: &str, vhost: &str) -> Result<Self, Closed> {
        Self::try_open_with(stream, TableBuf::new(), mechanism, response, vhost)
    }

    fn try_open_with(
        stream: S,
        properties: TableBuf,
        mechanism: &str,
        response: &str,
        vhost: &str,
    ) -> Result<Self, Closed> {
        let capabilities = ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
        let capabilities: TableBuf = capabilities.map(|name| (name, true.into())).into_iter().collect();
        let properties = properties.with("capabilities", &capabilities);
        let (client_properties, response) = (properties.as_table(), response.as_bytes());
        Self::try_start(stream, ClientProtocol::new(Login { client_properties, mechanism, response, vhost }))
    }

    /// For a test that chooses what the client announces.
    pub fn try_start(stream: S, protocol: ClientProtocol) -> Result<Self, Closed> {
        let mut client = Self {
            stream: BufReader::new(stream),
            protocol,
            deliveries: VecDeque::new(),
            nacked: 0,
            blocked: false,
        };
        client.try_flush()?;
        client.try_reply()?;
        Ok(client)
    }

    /// For a test that reads the frames itself.
    pub fn into_stream(self) -> impl Read {
        self.stream
    }

    /// Declares a durable queue, and returns how many messages are ready in it.
    #[track_caller]
    pub fn declare(&mut self, queue: &str) -> u32 {
        self.declare_with(queue, &TableBuf::new())
    }

    #[track_caller]
    pub fn declare_with(&mut self, queue: &str, arguments: &TableBuf) -> u32 {
        self.count(&QueueDeclare {
            queue,
            durable: true,
            arguments: arguments.as_table(),
            ..Default::default()
        })
    }

    /// How many messages are ready.
    #[track_caller]
    pub fn ready(&mut self, queue: &str) -> u32 {
        self.count(&QueueDeclare { queue, passive: true, ..Default::default() })
    }

    #[track_caller]
    fn count(&mut self, declare: &QueueDeclare) -> u32 {
        match self.call(declare).method() {
            Method::QueueDeclareOk(declared) => declared.message_count,
            other => panic!("unexpected {other:?}"),
        }
    }

    /// Declares a durable exchange.
    #[track_caller]
    pub fn declare_exchange(&mut self, exchange: &str, kind: &str) {
        self.call(&ExchangeDeclare { exchange, kind, durable: true, ..Default::default() });
    }

    #[track_caller]
    pub fn bind(&mut self, queue: &str, exchange: &str, routing_key: &str) {
        self.call(&QueueBind { queue, exchange, routing_key, nowait: false, arguments: Table::EMPTY });
    }

    /// Publishes a persistent message straight to a queue, and waits for its confirm.
    #[track_caller]
    pub fn publish(&mut self, queue: &str, body: impl AsRef<[u8]>) {
        self.publish_all(queue, [body]);
    }

    /// Publishes persistent messages straight to a queue, then waits for all their confirms.
    #[track_caller]
    pub fn publish_all(&mut self, queue: &str, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let properties = Properties { delivery_mode: Some(Properties::PERSISTENT), ..Default::default() };
        for body in bodies {
            self.try_publish("", queue, &properties, body.as_ref()).unwrap();
        }
        assert_eq!(self.try_confirms(), Ok(0), "every publish should be confirmed");
    }

    /// Publishes with confirms on, and does not wait.
    pub fn try_publish(
        &mut self,
        exchange: &str,
        key: &str,
        properties: &Properties,
        body: &[u8],
    ) -> Result<(), Closed> {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        let method = BasicPublish { exchange, routing_key, ..Default::default() };
        self.protocol.publish(&method, &properties.to_bytes(), body);
        self.try_flush()
    }

    /// Waits until every publish is answered, and returns how many were nacked since the last call.
    pub fn try_confirms(&mut self) -> Result<usize, Closed> {
        while !self.unconfirmed().is_empty() {
            self.try_notice()?;
        }
        Ok(std::mem::take(&mut self.nacked))
    }

    /// How many publishes were nacked since `try_confirms` last returned.
    pub fn nacked(&self) -> usize {
        self.nacked
    }

    /// The numbers, from 1, of the publishes that have had no answer so far.
    pub fn unconfirmed(&self) -> &BTreeSet<u64> {
        self.protocol.unconfirmed()
    }

    /// Starts a consumer that acks by hand.
    #[track_caller]
    pub fn consume(&mut self, queue: &str, prefetch_count: u16) {
        self.call(&BasicQos { prefetch_count, ..Default::default() });
        self.call(&BasicConsume { queue, ..Default::default() });
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Delivery {
        self.try_delivery().unwrap()
    }

    pub fn try_delivery(&mut self) -> Result<Delivery, Closed> {
        loop {
            match self.deliveries.pop_front() {
                Some(delivery) => return Ok(delivery),
                None => self.try_notice()?,
            }
        }
    }

    /// The message must then be acked or nacked.
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Option<Delivery> {
        self.try_send(CHANNEL, &BasicGet { queue, no_ack: false }).unwrap();
        match self.try_answer().unwrap() {
            Event::Got(delivery) => Some(Delivery::new(delivery)),
            _ => None,
        }
    }

    /// Gets and acks everything that is ready, and returns the bodies.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(delivery) = self.get(queue) {
            self.ack(delivery.tag);
            bodies.push(delivery.text().into());
        }
        bodies
    }

    #[track_caller]
    pub fn ack(&mut self, delivery_tag: u64) {
        self.try_ack(delivery_tag).unwrap();
    }

    pub fn try_ack(&mut self, delivery_tag: u64) -> Result<(), Closed> {
        self.try_send(CHANNEL, &BasicAck { delivery_tag, multiple: false })
    }

    #[track_caller]
    pub fn nack(&mut self, delivery_tag: u64, requeue: bool) {
        self.try_send(CHANNEL, &BasicNack { delivery_tag, multiple: false, requeue }).unwrap();
    }

    /// Returns once the broker has acted on everything sent.
    #[track_caller]
    pub fn close(mut self) {
        self.call(&ChannelClose { reply_code: 200, ..Default::default() });
        self.try_send(0, &ConnectionClose { reply_code: 200, ..Default::default() }).unwrap();
        self.try_reply().unwrap();
    }

    /// Waits for the broker to close the channel or the connection.
    pub fn closed(&mut self) -> Closed {
        loop {
            if let Err(closed) = self.try_next() {
                return closed;
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, method: &impl Encode) -> Reply {
        self.try_call(method).unwrap()
    }

    /// After a channel error, `call(&ChannelOpen {})` makes the client usable again.
    pub fn try_call(&mut self, method: &impl Encode) -> Result<Reply, Closed> {
        self.try_send(CHANNEL, method)?;
        self.try_reply()
    }

    pub fn try_send(&mut self, channel: u16, method: &impl Encode) -> Result<(), Closed> {
        self.protocol.send(channel, method);
        self.try_flush()
    }

    fn try_flush(&mut self) -> Result<(), Closed> {
        let written = self.stream.get_mut().write_all(self.protocol.output());
        self.protocol.handle_written(self.protocol.output().len());
        Ok(written?)
    }

    /// Sends any bytes at all.
    pub fn try_write(&mut self, bytes: &[u8]) -> Result<(), Closed> {
        Ok(self.stream.get_mut().write_all(bytes)?)
    }

    /// The next method that is not a delivery, a confirm or news of blocking.
    pub fn try_reply(&mut self) -> Result<Reply, Closed> {
        match self.try_answer()? {
            Event::Reply(reply) => Ok(reply),
            other => panic!("unexpected {other:?}"),
        }
    }

    fn try_answer(&mut self) -> Result<Event, Closed> {
        loop {
            if let Some(answer) = self.try_next()? {
                return Ok(answer);
            }
        }
    }

    /// Waits for one delivery, confirm or piece of news about blocking.
    pub fn try_notice(&mut self) -> Result<(), Closed> {
        self.try_next()?.map_or(Ok(()), |answer| panic!("unexpected {answer:?}"))
    }

    /// Waits for one event, and returns it unless it is a delivery, a confirm or news of blocking.
    fn try_next(&mut self) -> Result<Option<Event>, Closed> {
        match self.try_event()? {
            Event::Delivered(delivery) => self.deliveries.push_back(Delivery::new(delivery)),
            Event::Confirmed { numbers, nacked: true } => self.nacked += numbers.len(),
            Event::Confirmed { .. } => {}
            Event::Blocked { .. } => self.blocked = true,
            Event::Unblocked => self.blocked = false,
            Event::Closed { code, text } => {
                // The socket may be gone already, and the broker's reason matters more than that.
                _ = self.try_flush();
                return Err(Closed { code, text });
            }
            answer => return Ok(Some(answer)),
        }
        Ok(None)
    }

    fn try_event(&mut self) -> Result<Event, Closed> {
        loop {
            let mut bytes = vec![0; PREFIX];
            self.stream.read_exact(&mut bytes)?;
            bytes.resize(Frame::wanted(&bytes), 0);
            self.stream.read_exact(&mut bytes[PREFIX..])?;
            let frame = Frame::parse(&bytes, FRAME_MAX).unwrap().unwrap();
            match self.protocol.handle_frame(frame).unwrap() {
                Some(event) => return Ok(event),
                None => self.try_flush()?,
            }
        }
    }
}
