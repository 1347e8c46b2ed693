//! `leveret cluster`

mod force;
mod status;

use anyhow::{Result, ensure};
use clap::Subcommand;

use self::status::Status;
use super::printer::Printer;
use super::prompt::agrees;
use super::remote::{Remote, path};
use crate::text::printable;

pub const EXAMPLES: &str = "\
Examples:
  leveret cluster status
  leveret cluster drain leveret@node-2
  leveret cluster rebalance
  leveret cluster remove leveret@node-3";

#[derive(Subcommand)]
pub enum Action {
    /// List the members, as the node that is asked sees them
    Status,
    /// Have a node pass on the queues that it leads and send its clients elsewhere, until it is restarted or revived
    Drain {
        /// By default, the node that is asked
        node: Option<String>,
    },
    /// Have a drained node serve clients again
    Revive {
        /// By default, the node that is asked
        node: Option<String>,
    },
    /// Spread the leaders of quorum queues evenly over the nodes
    Rebalance,
    /// Forget a node for good. Its replicas move to the others, and its classic queues are deleted
    Remove {
        node: String,
        /// Do not ask first if messages would be lost
        #[arg(long, short)]
        yes: bool,
    },
    /// Go on without a majority of the nodes, or of a queue's replicas. Confirmed changes or messages may be lost
    Force {
        /// Force this quorum queue or delayed exchange, rather than the node that is asked
        #[arg(long)]
        queue: Option<String>,
        /// The queue's virtual host
        #[arg(long, default_value = "/", requires = "queue")]
        vhost: String,
        /// Force every queue that lacks a majority
        #[arg(long, conflicts_with = "queue")]
        all_queues: bool,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(action: Action, remote: &Remote, printer: Printer) -> Result<()> {
    match action {
        Action::Status => {
            let answer = remote.get(status::ROUTE)?;
            printer.either(&answer, &Status::parse(&answer)?.describe())
        }
        Action::Drain { node } => drain(remote, printer, &named_or_asked(remote, node)?),
        Action::Revive { node } => {
            let node = named_or_asked(remote, node)?;
            remote.delete(&format!("{}/drain", member_route(&node)))?;
            printer.done(&format!(
                "'{node}' serves clients again. `leveret cluster rebalance` gives it queues to lead."
            ))
        }
        Action::Rebalance => {
            Status::of_cluster(remote)?;
            remote.post("rebalance/queues", b"")?;
            let answer = remote.get(status::ROUTE)?;
            printer.either(&answer, &Status::parse(&answer)?.table())
        }
        Action::Remove { node, yes } => remove(remote, printer, &node, yes),
        Action::Force { queue: None, all_queues: false, yes, .. } => force::force_node(remote, printer, yes),
        Action::Force { queue, vhost, yes, .. } => {
            force::force_queues(remote, printer, queue.map(|name| (vhost, name)), yes)
        }
    }
}

fn member_route(node: &str) -> String {
    path(&["leveret", "cluster", "members", node])
}

fn named_or_asked(remote: &Remote, node: Option<String>) -> Result<String> {
    let status = Status::of_cluster(remote)?;
    Ok(status.member(node.as_ref().unwrap_or(&status.node))?.name.clone())
}

fn drain(remote: &Remote, printer: Printer, node: &str) -> Result<()> {
    remote.put(&format!("{}/drain", member_route(node)), &serde_json::json!({}))?;
    let leads_nothing = |status: &Status| {
        status.leader.as_deref().is_some_and(|leader| leader != node)
            && status.member(node).is_ok_and(|member| member.leaders <= member.sole_replicas)
    };
    let status = Status::wait_until(remote, leads_nothing)?;
    ensure!(
        leads_nothing(&status),
        "'{node}' takes no clients, but no other node is ready to take over all that it leads; see `leveret cluster status`"
    );
    let member = status.member(node)?;
    let caution = match member.queues + member.sole_replicas {
        0 => String::new(),
        count => format!(" {count} queue(s) live on it alone, and will be out of reach while it is stopped."),
    };
    printer.done(&format!("Drained '{node}'.{caution}"))
}

fn remove(remote: &Remote, printer: Printer, node: &str, is_agreed: bool) -> Result<()> {
    let status = Status::of_cluster(remote)?;
    let member = status.member(node)?;
    // The replicas of a running node move with their messages.
    let at_stake = member.queues + if member.running { 0 } else { member.sole_replicas };
    if at_stake > 0 && !is_agreed {
        eprintln!(
            "{at_stake} queue(s) live on '{}' alone, and their messages will be lost.",
            printable(node)
        );
        ensure!(agrees()?, "nothing was changed; start that node and empty its queues, or give --yes");
    }
    while let Some(replicas) = remote.delete_for_answer(&member_route(node))?["replicas"].as_u64() {
        eprintln!("Waiting for {replicas} replica(s) to move to other nodes.");
    }
    printer.done(&format!("Removed '{node}'. It can join again only with an empty data directory."))
}
