//! The flags that describe a load. Each one given overrides the scenario file, if there is one.

mod apply;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use leveret_loadgen::TlsFiles;
use leveret_loadgen::scenario::{
    Argument, Arrivals, ExchangeKind, HandlerTime, Rate, Size, Stepped, Threshold, parse_duration,
};

use super::values::{self, RateLimit};

#[derive(Args)]
pub struct LoadFlags {
    #[command(flatten, next_help_heading = "Run")]
    run: RunFlags,
    #[command(flatten)]
    tls: TlsFiles,
    #[command(flatten, next_help_heading = "Producers")]
    producers: ProducerFlags,
    #[command(flatten, next_help_heading = "Consumers")]
    consumers: ConsumerFlags,
    #[command(flatten, next_help_heading = "Queues and routing")]
    topology: TopologyFlags,
}

#[derive(Args)]
struct RunFlags {
    /// The broker
    #[arg(short = 'h', long, default_value = "amqp://localhost")]
    uri: String,
    /// The nodes of one cluster. Connections are spread over them, and move on from one that goes away
    #[arg(short = 'H', long, value_delimiter = ',')]
    uris: Vec<String>,
    /// A scenario file, or the name of a built-in one
    #[arg(long, value_name = "FILE|NAME")]
    scenario: Option<PathBuf>,
    /// A name for the run and its connections
    #[arg(short = 'd', long)]
    id: Option<String>,
    /// How long to publish, the warm-up included [default: until Ctrl-C]
    #[arg(short = 'z', long, value_name = "SECONDS", value_parser = values::seconds)]
    time: Option<Duration>,
    /// The start of the run, which rates and latencies leave out [default: 1]
    #[arg(long, alias = "warm-up", value_name = "SECONDS", value_parser = values::seconds)]
    warmup: Option<Duration>,
    /// The longest wait for outstanding messages at the end [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    drain_time: Option<Duration>,
    /// The time between progress lines [default: 1]
    #[arg(short, long, value_name = "SECONDS", value_parser = values::seconds)]
    interval: Option<Duration>,
    /// End once no new message has come for 3 s [short: -ew]
    #[arg(long)]
    exit_when: Option<ExitWhen>,
    /// Exit with status 1 if the p99 to the final ack is above this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    target_p99: Option<Duration>,
    /// Exit with status 1 unless this holds, as in "confirm_latency_us.p99 < 20ms"; repeat it
    #[arg(long, value_name = "CONDITION")]
    threshold: Vec<Threshold>,
    /// Multiply every rate of publishing by this
    #[arg(long, value_name = "FACTOR", value_parser = values::factor)]
    scale: Option<f64>,
    /// The broker's Prometheus metrics, from which to read its CPU and memory
    #[arg(long, value_name = "URL")]
    broker_metrics: Option<String>,
    /// The most messages published to a queue but not yet delivered
    #[arg(long, value_name = "N")]
    max_in_flight: Option<u64>,
    /// Add this much to each connection's round trip
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    network_delay: Option<Duration>,
    /// The heartbeat interval [default: 60]
    #[arg(short = 'b', long, value_name = "SECONDS", value_parser = values::seconds)]
    heartbeat: Option<Duration>,
    /// The largest frame to ask for [default: 131072]
    #[arg(short = 'M', long, value_name = "BYTES")]
    framemax: Option<usize>,
    /// Start when this many processes with the same --id are ready [short: -ei]
    #[arg(long, value_name = "N")]
    expected_instances: Option<usize>,
    /// The longest wait for them [default: 600] [short: -ist]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    instance_sync_timeout: Option<Duration>,
    /// Threads to spread the connections over [default: 1]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Spin rather than sleep
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    busy_poll: Option<bool>,
    /// Seeds every random choice [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ExitWhen {
    Never,
    Empty,
    Idle,
}

#[derive(Args)]
struct ProducerFlags {
    /// Connections that publish [default: 1]
    #[arg(short = 'x', long, value_name = "N")]
    producers: Option<usize>,
    /// Channels on each; the flags below are per channel [default: 1]
    #[arg(short = 'X', long, value_name = "N")]
    producer_channel_count: Option<u16>,
    /// Messages a second; 0 publishes nothing [default: no limit]
    #[arg(short, long, allow_negative_numbers = true, group = "pace")]
    rate: Option<RateLimit>,
    /// The time between messages
    #[arg(short = 'P', long, value_name = "SECONDS", value_parser = values::seconds, group = "pace")]
    publishing_interval: Option<Duration>,
    /// One step of a cycle of rates; repeat it [short: -vr]
    #[arg(long, value_name = "RATE:SECONDS", value_delimiter = ',', num_args = 1.., value_parser = values::step::<Rate>, group = "pace")]
    variable_rate: Vec<(Rate, Duration)>,
    /// How messages at a set rate are spread in time [default: even]
    #[arg(long)]
    arrivals: Option<Arrivals>,
    /// Stop after this many messages
    #[arg(short = 'C', long, value_name = "N")]
    pmessages: Option<u64>,
    /// Bytes in a body, at least 16, or a distribution such as uniform(100,4KiB) [default: 16]
    #[arg(short, long, conflicts_with = "variable_size")]
    size: Option<Stepped<Size>>,
    /// One step of a cycle of sizes; repeat it [short: -vs]
    #[arg(long, value_name = "SIZE:SECONDS", value_delimiter = ',', num_args = 1.., value_parser = values::step::<Size>)]
    variable_size: Vec<(Size, Duration)>,
    /// Send these files in turn as the bodies
    #[arg(short = 'B', long, value_name = "FILE,..", value_delimiter = ',')]
    body: Vec<PathBuf>,
    /// The content type of every message
    #[arg(short = 'T', long, value_name = "TYPE")]
    body_content_type: Option<String>,
    /// Send random JSON objects of --size bytes [short: -jb]
    #[arg(long)]
    json_body: bool,
    /// How many different ones [default: 100] [short: -bc]
    #[arg(long, value_name = "N")]
    body_count: Option<usize>,
    /// How many different keys they have [default: 1000] [short: -bfc]
    #[arg(long, value_name = "N")]
    body_field_count: Option<usize>,
    /// Start at a random time up to this long after the run [short: -prsd]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    producer_random_start_delay: Option<Duration>,
    /// A flag for every message; repeat it
    #[arg(short, long, value_delimiter = ',', num_args = 1..)]
    flag: Vec<MessageFlag>,
    /// Properties such as priority=5; any other key is a header [short: -mp]
    #[arg(long, value_name = "KEY=VALUE,..", value_delimiter = ',', num_args = 1.., value_parser = values::pair)]
    message_properties: Vec<(String, Argument)>,
    /// Use publisher confirms, with at most this many outstanding; -1 is off
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    confirm: Option<i64>,
    /// Connect again if no confirm comes for this long; -1 is never [default: 30] [short: -ct]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = values::timeout)]
    confirm_timeout: Option<Duration>,
    /// Publish in transactions of this many messages
    #[arg(short = 'm', long, value_name = "N")]
    ptxsize: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum MessageFlag {
    Persistent,
    Mandatory,
}

#[derive(Args)]
struct ConsumerFlags {
    /// Connections that consume [default: 1]
    #[arg(short = 'y', long, value_name = "N")]
    consumers: Option<usize>,
    /// Channels on each; the flags below are per channel [default: 1]
    #[arg(short = 'Y', long, value_name = "N")]
    consumer_channel_count: Option<u16>,
    /// The prefetch of each consumer [default: 0, no limit]
    #[arg(short, long, alias = "prefetch", value_name = "N")]
    qos: Option<u16>,
    /// The prefetch of each channel
    #[arg(short = 'Q', long, value_name = "N")]
    global_qos: Option<u16>,
    /// Have the broker forget each message as it sends it
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    autoack: Option<bool>,
    /// Send one multiple ack for this many messages
    #[arg(short = 'A', long, value_name = "N")]
    multi_ack_every: Option<u32>,
    /// Commit after this many acks
    #[arg(short = 'n', long, value_name = "N")]
    ctxsize: Option<u32>,
    /// The handler's time, or uniform(1ms,9ms), exponential(5ms) or lognormal(MEDIAN,P99)
    #[arg(short = 'L', long, value_name = "MICROS", value_parser = values::handler, conflicts_with = "variable_latency")]
    consumer_latency: Option<Stepped<HandlerTime>>,
    /// One step of a cycle of handler times; repeat it [short: -vl]
    #[arg(long, value_name = "MICROS:SECONDS", value_delimiter = ',', num_args = 1.., value_parser = values::handler_step)]
    variable_latency: Vec<(HandlerTime, Duration)>,
    /// Messages handled at once, and so acked out of order [default: 1]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// The most messages handled a second
    #[arg(short = 'R', long, value_name = "RATE", allow_negative_numbers = true)]
    consumer_rate: Option<f64>,
    /// Stop after this many messages
    #[arg(short = 'D', long, value_name = "N")]
    cmessages: Option<u64>,
    /// Subscribe this long after the start [short: -csd]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    consumer_start_delay: Option<Duration>,
    /// Start the consumers a second apart
    #[arg(short = 'S', long)]
    slow_start: bool,
    /// Take messages with basic.get [short: -po]
    #[arg(long)]
    polling: bool,
    /// The pause after each get [default: 0] [short: -pi]
    #[arg(long, value_name = "MILLIS", requires = "polling", value_parser = values::millis)]
    polling_interval: Option<Duration>,
    /// Arguments such as x-priority=10 [short: -ca]
    #[arg(long, value_name = "KEY=VALUE,..", value_delimiter = ',', num_args = 1.., value_parser = values::pair)]
    consumer_args: Vec<(String, Argument)>,
    /// Nack every delivery, or this share of them [short: -na]
    #[arg(long, value_name = "SHARE", num_args = 0..=1, default_missing_value = "1", value_parser = values::share)]
    nack: Option<f64>,
    /// Whether a nack requeues [default: true] [short: -re]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    requeue: Option<bool>,
    /// The share of messages that are nacked every time
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    poison: Option<f64>,
    /// The share of deliveries that are never acked
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    forget: Option<f64>,
    /// Ack in random order from a pool of this many
    #[arg(long, value_name = "N")]
    shuffle: Option<usize>,
    /// Drop the socket after this many messages, then start again
    #[arg(long, value_name = "N")]
    crash_every: Option<u64>,
}

#[derive(Args)]
struct TopologyFlags {
    /// The queues' names [default: one, generated]
    #[arg(short = 'u', long, value_delimiter = ',')]
    queue: Vec<String>,
    /// Names such as q-%d [short: -qp]
    #[arg(long, value_name = "PATTERN", conflicts_with = "queue", requires_all = ["queue_pattern_from", "queue_pattern_to"])]
    queue_pattern: Option<String>,
    /// The pattern's first number [short: -qpf]
    #[arg(short = 'F', long, value_name = "N", requires = "queue_pattern")]
    queue_pattern_from: Option<usize>,
    /// The pattern's last number [short: -qpt]
    #[arg(long, value_name = "N", requires = "queue_pattern")]
    queue_pattern_to: Option<usize>,
    /// A file with a queue's name on each line [short: -qf]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["queue", "queue_pattern"])]
    queue_file: Option<PathBuf>,
    /// The most bytes that a queue holds; 0 is no limit [short: -mlb]
    #[arg(long, value_name = "SIZE")]
    max_length_bytes: Option<bytesize::ByteSize>,
    /// Where a quorum queue's leader goes [short: -ll]
    #[arg(long, value_name = "PLACE", value_parser = ["client-local", "balanced"])]
    leader_locator: Option<String>,
    /// Exclusive queues; with no names, one for each consumer, and each gets every message
    #[arg(short = 'E', long)]
    exclusive: bool,
    /// Bind no queue to the exchange [short: -sb]
    #[arg(long)]
    skip_binding_queues: bool,
    /// Arguments such as x-max-length=10 [short: -qa]
    #[arg(long, value_name = "KEY=VALUE,..", value_delimiter = ',', num_args = 1.., value_parser = values::pair)]
    queue_args: Vec<(String, Argument)>,
    /// Quorum queues and persistent messages [short: -qq]
    #[arg(long)]
    quorum_queue: bool,
    /// Have the broker delete a queue when its last consumer goes [short: -ad]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    auto_delete: Option<bool>,
    /// Leave behind the queues and exchange that the run declares
    #[arg(long)]
    keep_queues: bool,
    /// Use the named queues and exchange as they are, and declare for good any that is missing
    #[arg(short, long)]
    predeclared: bool,
    /// The exchange [default: named after --type, or else the default exchange]
    #[arg(short, long)]
    exchange: Option<String>,
    /// The exchange's type [default: direct]
    #[arg(short = 't', long = "type", value_name = "TYPE")]
    kind: Option<ExchangeKind>,
    /// One key that binds every queue [default: each queue's name]
    #[arg(short = 'k', long, value_name = "KEY")]
    routing_key: Option<String>,
}
