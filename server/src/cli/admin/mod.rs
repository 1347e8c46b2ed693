//! Everyday administration of a running broker, through its management API.

mod access;
mod cluster;
mod connections;
mod consumers;
mod definitions;
mod migrate;
mod node;
mod policies;
mod printer;
mod prompt;
mod queues;
mod remote;

use anyhow::Result;
use clap::{Args, Subcommand};

use printer::Printer;
pub use remote::{Remote, RemoteFlags};

use crate::log::Severity;

#[derive(Subcommand)]
pub enum Admin {
    /// Show a running broker's alarms, resources and totals
    Status(Target),
    /// List the alarms that block publishers. The exit status is 1 if there are any
    Alarms(Target),
    /// Show or change a running broker's log level, until its next start
    LogLevel {
        level: Option<Severity>,
        #[command(flatten)]
        target: Target,
    },
    /// List, drain, rebalance or remove the nodes of a cluster
    #[command(after_help = cluster::EXAMPLES)]
    Cluster(Group<cluster::Action>),
    /// List and close connections
    #[command(after_help = connections::EXAMPLES)]
    Connections(Group<connections::Action>),
    /// List consumers with what each holds, or close one
    #[command(after_help = consumers::EXAMPLES)]
    Consumers(Group<consumers::Action>),
    /// List queues with their unacked counts and bottlenecks, purge or delete one, or replay dead letters
    #[command(after_help = queues::EXAMPLES)]
    Queues(Group<queues::Action>),
    /// List, set and delete policies
    #[command(after_help = policies::EXAMPLES)]
    Policies(Group<policies::Action>),
    /// List, add, change and delete users
    #[command(after_help = access::USER_EXAMPLES)]
    Users(Group<access::UserAction>),
    /// List, grant and revoke users' rights in virtual hosts
    #[command(after_help = access::PERMISSION_EXAMPLES)]
    Permissions(Group<access::PermissionAction>),
    /// List, add and delete virtual hosts
    Vhosts(Group<access::VhostAction>),
    /// Import and export users, policies, queues and the rest, in RabbitMQ's format
    #[command(after_help = definitions::EXAMPLES)]
    Definitions(Group<definitions::Action>),
    /// Copy a running RabbitMQ's definitions here, and with --move its messages
    #[command(after_help = migrate::EXAMPLES)]
    Migrate(Box<migrate::Options>),
}

#[derive(Args)]
pub struct Group<A: Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    target: Target,
}

/// The broker to ask, and how to print its answer.
#[derive(Args)]
pub struct Target {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl Admin {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Status(target) => target.run(node::status),
            Self::Alarms(target) => target.run(node::alarms),
            Self::LogLevel { level, target } => {
                target.run(|remote, printer| node::log_level(level, remote, printer))
            }
            Self::Cluster(group) => group.run(cluster::run),
            Self::Connections(group) => group.run(connections::run),
            Self::Consumers(group) => group.run(consumers::run),
            Self::Policies(group) => group.run(policies::run),
            Self::Queues(group) => group.run(queues::run),
            Self::Users(group) => group.run(access::users),
            Self::Permissions(group) => group.run(access::permissions),
            Self::Vhosts(group) => group.run(access::vhosts),
            Self::Definitions(group) => group.run(definitions::run),
            Self::Migrate(options) => migrate::run(*options),
        }
    }
}

impl<A: Subcommand> Group<A> {
    fn run(self, act: fn(A, &Remote, Printer) -> Result<()>) -> Result<()> {
        self.target.run(|remote, printer| act(self.action, remote, printer))
    }
}

impl Target {
    fn run(self, act: impl FnOnce(&Remote, Printer) -> Result<()>) -> Result<()> {
        act(&Remote::new(self.remote)?, Printer { json: self.json })
    }
}
