import { NODE, NODE_LEGEND, broker, byNode, chosen, nodes, perSecond } from "./nodes";
import { type Board, chart, stat, table } from "./panels";
import { BROKEN, QUEUE, UNASKED, sum } from "./promql";

const busy = `${perSecond("leveret_shard_busy_seconds_total")} + ${perSecond("leveret_shard_starved_seconds_total")}`;
const published = perSecond("rabbitmq_global_messages_received_total");

export const brokers: Board = {
  uid: "leveret-brokers",
  title: "Leveret: brokers and nodes",
  description: "Every broker that Prometheus scrapes, and each of their nodes, side by side.",
  variables: [broker()],
  headline: [
    stat({
      title: "Nodes up",
      description: "Nodes that answer scrapes.",
      unit: "short",
      expr: `count(${nodes})`,
    }),
    stat({
      title: "Nodes down",
      description: "Targets of the job leveret that do not answer, whichever broker they belong to.",
      unit: "short",
      expr: sum('1 - up{job="leveret"}'),
      colors: { green: 0, red: 1 },
    }),
    stat({
      title: "Restarts",
      description: "In the time range shown.",
      unit: "short",
      expr: sum(chosen("changes(process_start_time_seconds[$__range])")),
      colors: { green: 0, orange: 1 },
    }),
    stat({
      title: "Alarms",
      description: "While a node's memory or disk alarm is on, publishers are blocked.",
      unit: "short",
      expr: sum(chosen("rabbitmq_alarms_memory_used_watermark + rabbitmq_alarms_free_disk_space_watermark")),
      colors: { green: 0, red: 1 },
    }),
    stat({
      title: "Queues in trouble",
      description:
        "Queues that fail or drop messages, or whose consumers are missing, stalled or forget to ack.",
      unit: "short",
      expr: sum(chosen(`leveret_queues{${BROKEN}}`)),
      colors: { green: 0, red: 1 },
    }),
    stat({
      title: "Published",
      description: "Messages read from publishers, on all the chosen nodes.",
      unit: "mps",
      expr: sum(chosen(published)),
    }),
  ],
  rows: {
    Now: [
      table({
        title: "Nodes",
        description: "The nodes of one cluster have the same broker name.",
        unit: "s",
        expr: sum(chosen("rabbitmq_erlang_uptime_seconds"), NODE),
        columns: { rabbitmq_cluster: "Broker", instance: "Node", Value: "Uptime" },
      }),
      table({
        title: "Queues in trouble",
        description: "Each is listed under the node that it lives on. The count is above 1 only for _other.",
        unit: "short",
        expr: sum(chosen(`leveret_queue_bottleneck{${BROKEN}} > 0`), `${NODE}, ${QUEUE}, cause`),
        columns: {
          rabbitmq_cluster: "Broker",
          instance: "Node",
          vhost: "Vhost",
          queue: "Queue",
          cause: "Cause",
          Value: "Count",
        },
      }),
    ],
    Messages: [
      chart({
        title: "Published",
        description: "Counted on the node that the publisher is connected to.",
        unit: "mps",
        series: byNode(published),
        stacked: true,
      }),
      chart({
        title: "Delivered",
        description: "Counted on the node that the queue lives on.",
        unit: "mps",
        series: byNode(perSecond("leveret_messages_delivered_total")),
        stacked: true,
      }),
      chart({
        title: "Ready",
        description: "Messages waiting for a consumer.",
        unit: "short",
        series: byNode("leveret_messages_ready"),
      }),
      chart({
        title: "Discarded",
        description: "Messages that leave without an ack and reach no other queue, apart from purged ones.",
        unit: "mps",
        series: byNode(perSecond(`leveret_queue_discarded_total{${UNASKED}}`)),
      }),
    ],
    Resources: [
      chart({
        title: "Busiest shard",
        description: "The share of its time that each node's most loaded shard works or waits for a core.",
        unit: "percentunit",
        series: { [NODE_LEGEND]: `max by (${NODE}) (${chosen(busy)})` },
      }),
      chart({
        title: "Connections",
        description: "A node that has just restarted has few, until clients connect again.",
        unit: "short",
        series: byNode("rabbitmq_connections"),
      }),
      chart({
        title: "Memory used",
        description: "Resident memory as a share of the level at which publishers are blocked.",
        unit: "percentunit",
        series: byNode("rabbitmq_process_resident_memory_bytes / rabbitmq_resident_memory_limit_bytes"),
      }),
      chart({
        title: "Disk headroom",
        description: "What can still be written before the disk alarm blocks publishers.",
        unit: "bytes",
        series: byNode("rabbitmq_disk_space_available_bytes - rabbitmq_disk_space_available_limit_bytes"),
      }),
    ],
  },
};
