//! Settings that are valid, but unlikely to be what was meant. A start and `leveret check` both name them.

use leveret_core::topology::{Topology, TopologyDefaults};

use crate::{ClusterConfig, Config};

/// `topology` is the one that clients would find.
pub fn about(config: &Config, topology: &Topology) -> Vec<&'static str> {
    let has_chosen_login = Some(config.default_login()) != TopologyDefaults::default().login;
    let memory_limit = config.memory_limit.unwrap_or(u64::MAX);
    let usual_message_size = Config::new("").max_message_size;
    let own_address = topology.member(topology.local_node()).map(|member| &*member.address);
    let has_no_peer = |cluster: &ClusterConfig| cluster.peers.iter().all(|peer| Some(&**peer) == own_address);
    let cases = [
        (
            config.amqp_off && config.amqps.is_none(),
            "no AMQP client can connect, since --amqp and --amqps are both off",
        ),
        (
            config.tls.is_some() && config.amqps.or(config.https).is_none(),
            "no listener uses the TLS certificate: give --amqps or --https",
        ),
        (
            config.definitions.is_some() && has_chosen_login,
            "the default user, password and vhost are ignored with --definitions, as in RabbitMQ",
        ),
        (
            topology.users().next().is_none(),
            "nobody can log in, since there is no user: give --definitions that have one",
        ),
        (
            config.max_message_size > usual_message_size.max(memory_limit / 4),
            "a message of --max-message-size may not fit in memory: set --memory-limit to four times as much",
        ),
        (
            config.cluster.as_ref().is_some_and(|it| it.secret.len() < ClusterConfig::SOUND_SECRET_BYTES),
            "the cluster's secret is short enough to guess: make one with `openssl rand -hex 32`",
        ),
        (
            config.cluster.as_ref().is_some_and(has_no_peer) && topology.members().nth(1).is_some(),
            "if this node were wiped, it could found a second cluster: give it the other members as --peers",
        ),
    ];
    cases.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}
