//! Listens, and assigns each new connection to the shard with the fewest.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use leveret_core::Peer;
use socket2::{Domain, SockRef, Socket, Type};

use crate::EngineError;
use crate::net::descriptors::{self, Protocol};
use crate::shared::SharedState;
use crate::shared::inbox::{Mail, NewConnection};

const BACKLOG: i32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct AmqpListener {
    flag: &'static str,
    pub address: SocketAddr,
    socket: Arc<TcpListener>,
    tls: Option<Arc<rustls::ServerConfig>>,
    thread: Option<JoinHandle<()>>,
}

impl AmqpListener {
    /// Does not use glommio's `bind`, which would let a second broker share the port unnoticed.
    pub fn bind(
        flag: &'static str,
        address: SocketAddr,
        tls: Option<Arc<rustls::ServerConfig>>,
    ) -> Result<Self, EngineError> {
        let bind = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            let socket = Arc::new(TcpListener::from(socket));
            Ok(Self { flag, address: socket.local_addr()?, socket, tls, thread: None })
        };
        bind().map_err(|cause| EngineError::Bind { flag, address, cause })
    }

    /// From now on connections wait to be accepted, where they were refused.
    pub fn listen(&self) -> Result<(), EngineError> {
        let Self { flag, address, .. } = *self;
        SockRef::from(&*self.socket).listen(BACKLOG).map_err(|cause| EngineError::Bind {
            flag,
            address,
            cause,
        })
    }

    pub fn start(&mut self, shared: Arc<SharedState>) -> Result<(), EngineError> {
        self.listen()?;
        let (socket, tls) = (Arc::clone(&self.socket), self.tls.clone());
        let thread =
            thread::Builder::new().name("acceptor".into()).spawn(move || accept(&socket, tls, &shared));
        self.thread = Some(thread.map_err(EngineError::Thread)?);
        Ok(())
    }

    pub fn stop(&mut self) {
        // Shutting the socket down makes a blocked `accept` fail with `InvalidInput`, which ends the thread.
        let _ = SockRef::from(&*self.socket).shutdown(Shutdown::Both);
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

fn accept(listener: &TcpListener, tls: Option<Arc<rustls::ServerConfig>>, shared: &SharedState) {
    let mut warned: Option<Instant> = None;
    loop {
        let accepted = listener.accept();
        match &accepted {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
            Ok(_) => {}
        }
        let client = accepted.as_ref().ok().map(|&(_, remote)| tracing::field::display(remote));
        match accepted.and_then(|(stream, remote)| prepare(stream, remote, tls.clone(), shared)) {
            Ok(incoming) => assign(incoming, shared),
            Err(error) if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) => {
                warned = Some(Instant::now());
                tracing::warn!(client, "refusing a connection: {error}");
            }
            Err(_) => {}
        }
    }
}

fn prepare(
    stream: TcpStream,
    remote: SocketAddr,
    tls: Option<Arc<rustls::ServerConfig>>,
    shared: &SharedState,
) -> io::Result<NewConnection> {
    // Closing at once makes a client try the next node on its list.
    if !shared.is_serving() {
        return Err(io::Error::other("this node is not in touch with a majority of its cluster"));
    }
    if shared.control.topology().is_draining() {
        return Err(io::Error::other("this node has been drained"));
    }
    descriptors::admit(&stream, Protocol::Amqp)?;
    stream.set_nodelay(true)?;
    let peer = Peer { remote, local: stream.local_addr()?, tls: tls.is_some(), identity: None };
    Ok(NewConnection { socket: stream.into(), peer, tls })
}

pub(crate) fn assign(incoming: NewConnection, shared: &SharedState) {
    let inbox =
        shared.inboxes.iter().min_by_key(|inbox| inbox.connections.load(Relaxed)).expect("there is a shard");
    inbox.connections.fetch_add(1, Relaxed);
    inbox.post(Mail::Connection(Box::new(incoming)));
}
