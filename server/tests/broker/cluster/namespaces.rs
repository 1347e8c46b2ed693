//! Nodes in network namespaces of their own, which nftables can cut off from each other.
//!
//! Each test runs itself again in a new user, network and mount namespace, so it leaves the machine's network alone.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::{env, thread};

use crate::support::{Cluster, run};

const INSIDE: &str = "TEST_IS_IN_ITS_NAMESPACES";
pub const NODES: [usize; 3] = [0, 1, 2];

fn host(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, node as u8 + 1)
}

#[track_caller]
fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script])).success();
}

/// Passes on what the test's other run prints as it comes, since that may go on for many minutes.
fn relay(mut command: Command) {
    let (output, input) = io::pipe().unwrap();
    let mut child = command.stdout(input.try_clone().unwrap()).stderr(input).spawn().unwrap();
    drop(command);
    let mut has_passed = false;
    for line in BufReader::new(output).lines().map(Result::unwrap) {
        println!("{line}");
        has_passed |= line.starts_with("test result: ok. 1 passed");
    }
    assert!(child.wait().unwrap().success() && has_passed, "the test failed in its namespaces");
}

/// The test's own clients are on the bridge, where no rule applies to them.
pub fn with_cluster(test: fn(&mut Cluster)) {
    if env::var_os(INSIDE).is_none() {
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--net", "--mount"]).arg(env::current_exe().unwrap());
        again.args(["--ignored", "--exact", "--nocapture", thread::current().name().unwrap()]);
        again.env(INSIDE, "1").env("PATH", env::var("PATH").unwrap() + ":/usr/sbin");
        return relay(again);
    }
    shell(
        "mount -t tmpfs none /run
         ip link add switch up type bridge
         ip address add 10.0.0.254/24 dev switch",
    );
    let addresses = NODES.map(|node| SocketAddr::from((host(node), 25672)));
    let mut cluster = Cluster::prepare_at(addresses.into(), &[]);
    for node in NODES {
        let host = host(node);
        shell(&format!(
            "ip netns add node{node}
             ip link add port{node} up master switch type veth peer name eth0 netns node{node}
             ip -n node{node} address add {host}/24 dev eth0
             ip -n node{node} link set eth0 up
             ip -n node{node} link set lo up
             ip netns exec node{node} nft 'add table inet cut; add chain inet cut in {{ type filter hook input priority 0; }}'"
        ));
        let (amqp, http) = (format!("{host}:5672"), format!("{host}:15672"));
        let metrics = format!("{host}:15692");
        cluster.set_flags(
            node,
            &["--amqp", &amqp, "--http", &http, "--metrics", &metrics, "--loopback-users", "none"],
        );
        cluster[node].set_wrapper(&["ip", "netns", "exec", &format!("node{node}")]);
    }
    cluster.start_all();
    test(&mut cluster);
}

/// From now on, whatever `from` sends to `to` is dropped.
pub fn cut(from: usize, to: usize) {
    shell(&format!("ip netns exec node{to} nft add rule inet cut in ip saddr {} drop", host(from)));
}

pub fn reconnect() {
    NODES.iter().for_each(|node| shell(&format!("ip netns exec node{node} nft flush chain inet cut in")));
}
