// Plots the differences between successive answers of the statistics route.

import { card, html, svg } from "./dom.js";

const SPAN = 60; // Seconds.
const histories = new Map();
const keyOf = (model) => JSON.stringify([model.name, model.version]);

// record adds a point for each model. A model that is missing from an answer, or whose counts have
// started again, gets a point without values, which breaks the line.
export function record(statistics) {
  const time = performance.now() / 1000;
  const answered = new Set(statistics.map(keyOf));
  for (const [key, history] of histories) if (!answered.has(key)) history.last = undefined;
  for (const model of statistics) {
    const { success, fail } = model.inference_stats;
    const now = { time, count: success.count, failed: fail.count, ns: success.ns, rows: model.inference_count, runs: model.execution_count };
    const { last, points } = histories.get(keyOf(model)) ?? { points: [] };
    if (last && time - last.time < 0.5) continue; // So short a time would give a wild rate.
    const gain = (name) => now[name] - last[name];
    points.push(last && gain("count") >= 0 && gain("failed") >= 0
      ? { time, rate: (gain("count") + gain("failed")) / gain("time"), latency: gain("ns") / 1e6 / gain("count"), batch: gain("rows") / gain("runs") }
      : { time });
    histories.set(keyOf(model), { last: now, points: points.filter((point) => time - point.time <= SPAN) });
  }
}

const format = (value) => (Number.isFinite(value) ? value.toLocaleString("en", { maximumSignificantDigits: 3 }) : "–");

function plot(title, unit, field, { points }) {
  const known = (point) => Number.isFinite(point?.[field]);
  const peak = Math.max(0, ...points.filter(known).map((point) => point[field]));
  // A second without requests has no latency, and leaves a gap.
  const path = points.map((point, i) => (known(point)
    ? `${known(points[i - 1]) ? "L" : "M"}${SPAN - (points.at(-1).time - point.time)} ${96 - (90 * point[field]) / (peak || 1)}h0` : ""));
  const section = card(title,
    html("output", {}, format(points.findLast(known)?.[field])), html("span", { class: "quiet" }, unit),
    svg("svg", { viewBox: `0 0 ${SPAN + 0.5} 100`, preserveAspectRatio: "none", "aria-hidden": true }, svg("path", { d: path.join("") })),
    html("small", {}, html("span", {}, "last minute"), html("span", {}, `peak ${format(peak)}`)));
  section.classList.add("plot");
  return section;
}

export function plots(model) {
  const history = histories.get(keyOf(model)) ?? { points: [] };
  const failed = history.last?.failed ? `, ${history.last.failed} failed in all` : "";
  return [
    plot("Rate", `requests/s${failed}`, "rate", history),
    plot("Latency", "ms, mean", "latency", history),
    plot("Batch size", "rows, mean", "batch", history),
  ];
}
