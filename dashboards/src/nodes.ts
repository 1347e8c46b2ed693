// Pieces of PromQL for the dashboards that show several nodes side by side.

import { choices } from "./panels";
import { sum } from "./promql";

/** The drop-down that `chosen` filters by. */
export const broker = () => choices("rabbitmq_cluster", "rabbitmq_identity_info").label("broker");

// RabbitMQ exports this family too, so Leveret's own is asked for beside it.
const LEVERET = "and on (job, instance) leveret_build_info";
const identity = `rabbitmq_identity_info{rabbitmq_cluster=~"$rabbitmq_cluster"} ${LEVERET}`;
export const nodes = `(group by (job, instance, rabbitmq_cluster) (${identity}))`;

export const NODE = "rabbitmq_cluster, instance";
export const NODE_LEGEND = "{{instance}} ({{rabbitmq_cluster}})";

/** Keeps the series of the chosen brokers, and gives each its broker's name. A node counts only its own share. */
export function chosen(expr: string): string {
  return `(${expr}) * on (job, instance) group_left (rabbitmq_cluster) ${nodes}`;
}

export const perSecond = (counters: string): string => `rate(${counters}[$__rate_interval])`;
export const byNode = (expr: string): Record<string, string> => ({ [NODE_LEGEND]: sum(chosen(expr), NODE) });
