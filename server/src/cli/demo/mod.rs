//! `leveret demo`: a throwaway broker with traffic that gives the live page something to show.

mod nodes;
mod traffic;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, value_parser};

use self::traffic::SampleClients;
use super::flags::Flags;
use super::values::from_this_machine;
use super::{log, serve};
use crate::{Broker, Config, QueueType};

const TOUR: &str = "  orders         Fast consumers keep up.
  thumbnails     Every window is full. Crash the slow consumer and watch its messages move.
  invoices       A forgetful consumer loses its window box by box, and stalls.
  payments       Poison messages are retried, then end up in payments.dead.

Crashed consumers come back by themselves. Ctrl-C stops the demo and deletes its data.";

#[derive(Args)]
pub struct DemoFlags {
    /// Run a cluster of this many nodes, on consecutive ports
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u8).range(1..=7))]
    nodes: u8,
    #[command(flatten)]
    flags: Flags,
}

/// `matches` tells which of the flags were chosen by the user.
pub fn run(DemoFlags { nodes, flags }: &DemoFlags, matches: &ArgMatches) -> Result<()> {
    let directory = tempfile::tempdir().context("cannot make a directory for the demo")?;
    // A variable or a file may name a real broker's directory and definitions, which the demo must leave alone.
    let mut config = flags.to_config_in(directory.path().into())?;
    config.definitions = None;
    // The sample traffic and the tour depend on these.
    let usual = Config::new("");
    (config.default_user, config.default_pass) = (usual.default_user, usual.default_pass);
    (config.default_vhost, config.default_queue_type) = (usual.default_vhost, QueueType::Classic);
    ensure!(!config.amqp_off, "the demo has sample clients, so --amqp cannot be off");
    ensure!(config.http.is_some(), "the demo shows the live page, so --http cannot be off");

    let mut configs = if *nodes == 1 { vec![config] } else { nodes::cluster_of(*nodes, &config)? };
    for Config { amqp, http, metrics, .. } in &mut configs {
        for (flag, address) in [("amqp", Some(amqp)), ("http", http.as_mut()), ("metrics", metrics.as_mut())]
        {
            if let Some(address) = address
                && matches.value_source(flag) == Some(ValueSource::DefaultValue)
            {
                *address = or_any_port(*address);
            }
        }
    }

    log::start(&flags.log)?;
    serve::until_signalled(configs, |brokers| {
        let traffic = SampleClients::start(&brokers.iter().map(amqp).collect::<Vec<_>>())?;
        greet(brokers)?;
        Ok(traffic)
    })
}

fn amqp(broker: &Broker) -> SocketAddr {
    from_this_machine(broker.amqp_addr())
}

fn page(broker: &Broker) -> SocketAddr {
    from_this_machine(broker.http_addr().expect("--http is not off"))
}

fn greet(brokers: &[Broker]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "\nOpen http://{}/ and log in as guest, with the password guest.", page(&brokers[0]))?;
    if let [broker] = brokers {
        writeln!(out, "Your own clients can join in at amqp://guest:guest@{}/", amqp(broker))?;
    } else {
        writeln!(
            out,
            "The queue `orders` is replicated. Your own clients can join in on any node, and reach every queue:\n"
        )?;
        for (number, node) in (1..).zip(brokers) {
            writeln!(
                out,
                "  node-{number}         amqp://guest:guest@{}/  http://{}/",
                amqp(node),
                page(node)
            )?;
        }
    }
    writeln!(out, "\n{TOUR}\n")
}

/// Whoever tries the demo may well have RabbitMQ on the usual ports.
fn or_any_port(usual: SocketAddr) -> SocketAddr {
    if TcpListener::bind(usual).is_ok() { usual } else { SocketAddr::new(usual.ip(), 0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_in_use_gives_way_to_a_free_one() {
        let other_broker = TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(or_any_port(other_broker.local_addr().unwrap()).to_string(), "127.0.0.1:0");
    }
}
