// The four kinds of panel that the dashboards use, and the frame around them.

import type { Builder } from "@grafana/grafana-foundation-sdk/cog";
import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as heatmaps from "@grafana/grafana-foundation-sdk/heatmap";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stats from "@grafana/grafana-foundation-sdk/stat";
import * as tables from "@grafana/grafana-foundation-sdk/table";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";

/** Grafana's ids. Its schema takes any string, so this type is what catches a misspelt one. */
export type Unit = "short" | "s" | "bytes" | "Bps" | "mps" | "ops" | "percentunit";
export type Panel = Builder<dashboard.Panel>;

interface About {
  title: string;
  description: string;
}

const datasource = { type: "prometheus", uid: "${datasource}" };

function query(expr: string, index = 0): prometheus.DataqueryBuilder {
  return new prometheus.DataqueryBuilder()
    .datasource(datasource)
    .refId(String.fromCharCode("A".charCodeAt(0) + index))
    .expr(expr);
}

type AnyBuilder = stats.PanelBuilder | timeseries.PanelBuilder | heatmaps.PanelBuilder | tables.PanelBuilder;

function framed<B extends AnyBuilder>(panel: B, about: About, span: number, height: number): B {
  panel.title(about.title).description(about.description).datasource(datasource).span(span).height(height);
  return panel;
}

/** One figure, six to a row. `colors` gives the value from which each colour holds. */
export function stat(
  spec: About & { unit: Unit; expr: string; colors?: Partial<Record<"red" | "orange" | "green", number>> },
): Panel {
  const steps = Object.entries(spec.colors ?? { text: 0 })
    .sort(([, left], [, right]) => left - right)
    .map(([color, value], index) => ({ color, value: index === 0 ? null : value }));
  return framed(new stats.PanelBuilder(), spec, 4, 4)
    .unit(spec.unit)
    .withTarget(query(spec.expr).instant())
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .graphMode(common.BigValueGraphMode.None)
    .thresholds(new dashboard.ThresholdsConfigBuilder().mode(dashboard.ThresholdsMode.Absolute).steps(steps));
}

/** Lines over time, two to a row unless `span` says otherwise. `series` maps each legend to its query. */
export function chart(
  spec: About & { unit: Unit; series: Record<string, string>; stacked?: boolean; span?: number },
): Panel {
  const stacking = spec.stacked ? common.StackingMode.Normal : common.StackingMode.None;
  return framed(new timeseries.PanelBuilder(), spec, spec.span ?? 12, 8)
    .unit(spec.unit)
    .targets(Object.entries(spec.series).map(([legend, expr], i) => query(expr, i).legendFormat(legend)))
    .axisSoftMin(0)
    .fillOpacity(spec.stacked ? 40 : 8)
    .showPoints(common.VisibilityMode.Never)
    .stacking(new common.StackingConfigBuilder().mode(stacking))
    .legend(new common.VizLegendOptionsBuilder().showLegend(true).placement(common.LegendPlacement.Bottom))
    .tooltip(
      new common.VizTooltipOptionsBuilder()
        .mode(common.TooltipDisplayMode.Multi)
        .sort(common.SortOrder.Descending),
    );
}

/** A histogram over time. `buckets` selects its `_bucket` series, and `filter` may narrow their increase. */
export function heatmap(
  spec: About & { unit: Unit; buckets: string; filter?: (expr: string) => string },
): Panel {
  const increase = `increase(${spec.buckets}[$__rate_interval])`;
  const expr = `sum by (le) (${spec.filter?.(increase) ?? increase})`;
  return framed(new heatmaps.PanelBuilder(), spec, 12, 8)
    .withTarget(query(expr).format(prometheus.PromQueryFormat.Heatmap).legendFormat("{{le}}"))
    .calculate(false)
    .yAxis(new heatmaps.YAxisConfigBuilder().unit(spec.unit));
}

/** The present value of each series. `columns` maps labels, and `Value`, to their headings. */
export function table(spec: About & { unit: Unit; expr: string; columns: Record<string, string> }): Panel {
  const order = Object.fromEntries(Object.keys(spec.columns).map((label, index) => [label, index]));
  return framed(new tables.PanelBuilder(), spec, 12, 8)
    .unit(spec.unit)
    .withTarget(query(spec.expr).instant().format(prometheus.PromQueryFormat.Table))
    .withTransformation({
      id: "organize",
      options: { excludeByName: { Time: true }, indexByName: order, renameByName: spec.columns },
    })
    .sortBy([new common.TableSortByFieldStateBuilder().displayName(spec.columns.Value).desc(true)]);
}

/** A drop-down of the values that `label` has among the series of `selector`. */
export function choice(label: string, selector: string, name = label): dashboard.QueryVariableBuilder {
  return new dashboard.QueryVariableBuilder(name)
    .datasource(datasource)
    .query(`label_values(${selector}, ${label})`)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.AlphabeticalAsc);
}

/** The same, but any number may be chosen, so match it with `=~`. */
export function choices(label: string, selector: string): dashboard.QueryVariableBuilder {
  return choice(label, selector)
    .multi(true)
    .includeAll(true)
    .allValue(".*")
    .current({ text: "All", value: "$__all" });
}

export interface Board extends About {
  /** Also the name of its file. */
  uid: string;
  variables: dashboard.QueryVariableBuilder[];
  /** The few figures that say whether all is well. */
  headline: Panel[];
  /** By the title of their row. */
  rows: Record<string, Panel[]>;
}

export function build(board: Board): dashboard.Dashboard {
  const others = new dashboard.DashboardLinkBuilder("Leveret")
    .type(dashboard.DashboardLinkType.Dashboards)
    .tags(["leveret"])
    .includeVars(true)
    .keepTime(true);
  const builder = new dashboard.DashboardBuilder(board.title)
    .uid(board.uid)
    .description(board.description)
    .tags(["leveret"])
    .time({ from: "now-30m", to: "now" })
    .refresh("10s")
    .tooltip(dashboard.DashboardCursorSync.Crosshair)
    .link(others)
    .variables([
      new dashboard.DatasourceVariableBuilder("datasource").type("prometheus"),
      ...board.variables,
    ]);
  board.headline.forEach((panel) => builder.withPanel(panel));
  for (const [title, panels] of Object.entries(board.rows)) {
    builder.withRow(new dashboard.RowBuilder(title));
    panels.forEach((panel) => builder.withPanel(panel));
  }
  const built = builder.build();
  built.panels?.forEach((panel, index) => (panel.id = index + 1));
  // The SDK gives tables a footer and every variable the fields of an interval. Grafana's schema has neither.
  for (const panel of built.panels ?? []) {
    if ("options" in panel) delete panel.options?.footer;
  }
  for (const variable of built.templating?.list ?? []) {
    delete variable.auto;
    delete variable.auto_min;
    delete variable.auto_count;
  }
  // It would also tuck the links to the other dashboards into a menu.
  built.links?.forEach((link) => delete link.placement);
  return built;
}
