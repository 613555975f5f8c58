// Draws an ensemble from left to right: its inputs, its steps by depth, and its outputs.

import { link, svg } from "./dom.js";

const [HEIGHT, ROW, LEAST_GAP] = [30, 52, 60];

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif"; // The font of .graph.
const widest = (texts) => Math.ceil(Math.max(0, ...texts.map((text) => ruler.measureText(text).width)));

function connect(config) {
  const nodes = [
    ...config.input.map(({ name }) => ({ name, needs: [], gives: [name] })),
    ...config.ensemble_scheduling.step.map((step) => ({
      name: step.model_name, step, needs: Object.values(step.input_map), gives: Object.values(step.output_map),
    })),
    ...config.output.map(({ name }) => ({ name, needs: [name], gives: [], last: true })),
  ];
  const producers = new Map(nodes.flatMap((node) => node.gives.map((tensor) => [tensor, node])));
  // The server loads no ensemble with a cycle.
  const depth = (node) => (node.depth ??= Math.max(node.step ? 1 : 0, ...node.needs.map((tensor) => depth(producers.get(tensor)) + 1)));
  const deepest = Math.max(...nodes.map(depth));
  const columns = Array.from({ length: deepest + 1 }, (_, i) => nodes.filter((node) => (node.last ? deepest : node.depth) === i));
  const column = (node) => columns.findIndex((each) => each.includes(node));
  const edges = nodes.flatMap((to) => [...new Set(to.needs.map((tensor) => producers.get(tensor)))].map((from) => {
    // An edge takes a row of its own in each column that it passes.
    const via = columns.slice(column(from) + 1, column(to)).map((passed) => passed[passed.push({ name: "" }) - 1]);
    return { stops: [from, ...via, to], label: from.step && to.step ? from.gives.filter((tensor) => to.needs.includes(tensor)).join(", ") : "" };
  }));
  return { nodes, columns, edges };
}

function drawEdge({ stops, label }) {
  const [from, next] = stops;
  const curves = stops.slice(1).map((to, i) => {
    const middle = to.x - stops[i].gap / 2;
    return `C${middle} ${stops[i].y} ${middle} ${to.y} ${to.x} ${to.y}${to === stops.at(-1) ? "m-6 -4l6 4l-6 4" : `h${to.width}`}`;
  });
  return svg("g", { class: "edge" },
    svg("path", { d: `M${from.x + from.width} ${from.y}${curves.join("")}` }),
    svg("text", { class: "label", x: next.x - from.gap / 2, y: (from.y + next.y) / 2 - 9 }, label));
}

function drawNode({ name, step, x, y, width }) {
  return svg(step ? "a" : "g", step ? { href: link(name, step.model_version > 0 ? step.model_version : "") } : {},
    svg("rect", { x, y: y - HEIGHT / 2, width, height: HEIGHT, rx: step ? 5 : HEIGHT / 2 }),
    svg("text", { x: x + width / 2, y }, name));
}

export function ensembleGraph(config) {
  const { nodes, columns, edges } = connect(config);
  const height = ROW * Math.max(...columns.map((column) => column.length));
  let x = 1;
  for (const column of columns) {
    const width = 26 + widest(column.map((node) => node.name));
    const gap = Math.max(LEAST_GAP, 20 + widest(edges.filter((edge) => column.includes(edge.stops[0])).map((edge) => edge.label)));
    column.forEach((node, row) => Object.assign(node, { x, width, gap, y: height / 2 + ROW * (row - (column.length - 1) / 2) }));
    x += width + gap;
  }
  return svg("svg", { class: "graph", width: x - LEAST_GAP + 1, height }, edges.map(drawEdge), nodes.map(drawNode));
}
