import { NODE, NODE_LEGEND, broker, byNode, chosen, perSecond } from "./nodes";
import { type Board, chart, heatmap, stat } from "./panels";
import { sum } from "./promql";

const MEMBER = "rabbitmq_cluster, member";

/** A node without a majority finds every other node down, and every queue without a leader. */
const seenByMajority = (expr: string): string =>
  chosen(`${expr} and on (job, instance) leveret_cluster_serving == 1`);

const withoutLeader = `max by (rabbitmq_cluster) (${seenByMajority("leveret_cluster_queues_without_leader")})`;
const short = sum(seenByMajority("leveret_cluster_queues_short_of_replicas"), "rabbitmq_cluster");
const lag = `max by (${MEMBER}) (${chosen("leveret_cluster_replica_lag_entries")})`;
const commits = (part: "sum" | "count"): string =>
  sum(chosen(perSecond(`leveret_cluster_commit_latency_seconds_${part}`)), NODE);

export const cluster: Board = {
  uid: "leveret-cluster",
  title: "Leveret: cluster and replicas",
  description: "Whether a cluster has its majority, and how its quorum queues' replicas keep up.",
  variables: [broker()],
  headline: [
    stat({
      title: "Nodes serving",
      description: "Nodes that reach a majority, and so take clients.",
      unit: "short",
      expr: sum(chosen("leveret_cluster_serving")),
    }),
    stat({
      title: "Members out of reach",
      description: "Members that a serving node does not find running.",
      unit: "short",
      expr: sum(`1 - min by (${MEMBER}) (${seenByMajority("leveret_cluster_member_up")})`),
      colors: { green: 0, red: 1 },
    }),
    stat({
      title: "Queues without a leader",
      description: "They confirm and deliver nothing until a majority of their replicas is back.",
      unit: "short",
      expr: sum(withoutLeader),
      colors: { green: 0, red: 1 },
    }),
    stat({
      title: "Queues short of replicas",
      description: "They work, but one of their members is out of reach or is still being rebuilt.",
      unit: "short",
      expr: sum(short),
      colors: { green: 0, orange: 1 },
    }),
    stat({
      title: "Elections",
      description: "Won in the time range shown. A new queue and a handover each count as one.",
      unit: "short",
      expr: sum(chosen("increase(leveret_cluster_elections_total[$__range])")),
    }),
    stat({
      title: "Blocks mended",
      description: "Found damaged on a disk in the time range shown, and fetched again from a peer.",
      unit: "short",
      expr: sum(chosen("increase(leveret_cluster_mended_blocks_total[$__range])")),
      colors: { green: 0, orange: 1 },
    }),
  ],
  rows: {
    Commits: [
      chart({
        title: "Mean commit latency",
        description: "From a leader's proposing an entry until a majority has synced it.",
        unit: "s",
        series: { [NODE_LEGEND]: `${commits("sum")} / ${commits("count")}` },
      }),
      heatmap({
        title: "Commit latency",
        description: "The same time for each entry, on all the chosen nodes.",
        unit: "s",
        buckets: "leveret_cluster_commit_latency_seconds_bucket",
        filter: chosen,
      }),
    ],
    Replicas: [
      chart({
        title: "Replica lag",
        description: "Committed entries that each member's slowest replica lacks. An entry has up to 1 MiB.",
        unit: "short",
        series: { "{{member}} ({{rabbitmq_cluster}})": lag },
      }),
      chart({
        title: "Catching up",
        description: "Stored messages that are copied to replicas which are new or far behind.",
        unit: "Bps",
        series: byNode(perSecond("leveret_cluster_catch_up_bytes_total")),
      }),
      chart({
        title: "Queues at risk",
        description: "A failover or a restart shows here for moments. Anything that lasts needs a look.",
        unit: "short",
        series: {
          "without a leader ({{rabbitmq_cluster}})": withoutLeader,
          "short of replicas ({{rabbitmq_cluster}})": short,
        },
      }),
      chart({
        title: "Sent to other nodes",
        description: "All that each node's links carry, before encryption.",
        unit: "Bps",
        series: byNode(perSecond("leveret_cluster_sent_bytes_total")),
      }),
    ],
    Leaders: [
      chart({
        title: "Queues led",
        description: "A leader does most of a queue's work. `leveret cluster rebalance` evens them out.",
        unit: "short",
        series: byNode("leveret_cluster_queues_led"),
        stacked: true,
      }),
      chart({
        title: "Elections won",
        description: "Elections with no restart or new queue point to a poor network or an overloaded node.",
        unit: "ops",
        series: byNode(perSecond("leveret_cluster_elections_total")),
      }),
    ],
  },
};
