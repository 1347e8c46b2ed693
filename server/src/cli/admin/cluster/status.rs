//! The cluster as the node that is asked sees it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::admin::printer::{Column, table_text};
use crate::cli::admin::remote::Remote;
use crate::text::printable;

pub const ROUTE: &str = "leveret/cluster";
const COLUMNS: &[Column] = &[
    ("NODE", "name"),
    ("ADDRESS", "address"),
    ("STATE", "state"),
    ("ROLE", "role"),
    ("CLASSIC QUEUES", "queues"),
    ("LEADERS", "leaders"),
    ("REPLICAS", "replicas"),
];
const WAIT: Duration = Duration::from_secs(30);
const POLL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub struct Status {
    pub node: String,
    pub clustered: bool,
    id: Option<String>,
    pub serving: bool,
    rejoining: bool,
    pub force_refusal: Option<String>,
    pub leader: Option<String>,
    pub members: Vec<Member>,
    queues_without_leader: u64,
    queues_short_of_replicas: u64,
}

#[derive(Deserialize)]
pub struct Member {
    pub name: String,
    address: String,
    pub running: bool,
    voter: bool,
    draining: bool,
    pub queues: u64,
    pub leaders: u64,
    replicas: u64,
    pub sole_replicas: u64,
}

impl Status {
    pub fn parse(answer: &Value) -> Result<Self> {
        Self::deserialize(answer).context("the broker's answer makes no sense")
    }

    /// Fails for a broker that is alone.
    pub fn of_cluster(remote: &Remote) -> Result<Self> {
        let status = Self::parse(&remote.get(ROUTE)?)?;
        ensure!(status.clustered, "the broker is not in a cluster");
        Ok(status)
    }

    /// Asks until `is_reached`, or for half a minute. A node may not answer meanwhile, as while it rejoins.
    pub fn wait_until(remote: &Remote, is_reached: impl Fn(&Self) -> bool) -> Result<Self> {
        let began = Instant::now();
        loop {
            let status = Self::of_cluster(remote);
            if status.as_ref().is_ok_and(&is_reached) || began.elapsed() >= WAIT {
                return status;
            }
            thread::sleep(POLL_PAUSE);
        }
    }

    pub fn member(&self, name: &str) -> Result<&Member> {
        let member = self.members.iter().find(|member| member.name == name);
        member.with_context(|| format!("the cluster has no member '{name}'"))
    }

    pub fn describe(&self) -> String {
        let node = printable(&self.node);
        let id = match self.id.as_deref().map(printable) {
            _ if self.rejoining => {
                return format!(
                    "{node} has lost data, and waits for a majority of its cluster to admit it again."
                );
            }
            Some(id) => id,
            None if self.clustered => {
                return format!("{node} is waiting for its peers. Its log says which it cannot reach.");
            }
            None => return format!("{node} is not in a cluster."),
        };
        let state = match self.member(&self.node) {
            _ if !self.serving => "serves no clients, for want of a majority",
            Ok(member) if member.draining => "serves no clients, since it has been drained",
            _ => "serves clients",
        };
        let mut text = format!("{node} is in the cluster {id}, and {state}.\n");
        let troubles = [
            (self.queues_without_leader, "have no leader"),
            (self.queues_short_of_replicas, "are short of replicas"),
        ];
        for (count, trouble) in troubles.into_iter().filter(|&(count, _)| count > 0) {
            text += &format!("{count} replicated queue(s) {trouble}.\n");
        }
        format!("{text}\n{}", self.table())
    }

    pub fn table(&self) -> String {
        table_text(&self.members.iter().map(|member| self.row(member)).collect(), COLUMNS)
    }

    fn row(&self, member: &Member) -> Value {
        let Member { name, address, queues, leaders, replicas, .. } = member;
        let role = match member.voter {
            _ if self.leader.as_ref() == Some(name) => "leader",
            true => "voter",
            false => "learner",
        };
        let state = match member.running {
            true if member.draining => "drained",
            true => "running",
            false => "down",
        };
        json!({
            "name": name, "address": address, "state": state, "role": role,
            "queues": queues, "leaders": leaders, "replicas": replicas,
        })
    }
}
