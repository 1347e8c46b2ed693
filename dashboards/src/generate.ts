// Writes each dashboard's JSON to grafana/dashboards.

import { writeFileSync } from "node:fs";

import { acks } from "./acks";
import { brokers } from "./brokers";
import { capacity } from "./capacity";
import { cluster } from "./cluster";
import { loadgen } from "./loadgen";
import { overview } from "./overview";
import { build } from "./panels";

for (const board of [brokers, cluster, overview, acks, capacity, loadgen]) {
  const file = new URL(`../grafana/dashboards/${board.uid}.json`, import.meta.url);
  writeFileSync(file, JSON.stringify(build(board), null, 2) + "\n");
}
