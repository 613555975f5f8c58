// The form that tries any model with tensors.

import { events, modelPath } from "./api.js";
import { html, table } from "./dom.js";
import { changed, cut, trial } from "./trial.js";
import { body, product, readInput, readParameters, tensors, words } from "./values.js";

// The page keeps so many of a stream's events, and shows so many texts of an output.
const MOST_PIECES = 1000;

const dataBox = (tensor, label, text) =>
  html("textarea", { "aria-label": label, rows: 1, spellcheck: "false", placeholder: tensor.optional ? "left out" : "" }, tensor.optional ? "" : text);

function numberField(tensor, count) {
  const box = dataBox(tensor, `Data of ${tensor.name}`, Array(count <= 16 ? count : 1).fill(tensor.datatype === "BOOL" ? "true" : "1").join(", "));
  return [box, () => words(box.value)];
}

// Each text has a box of its own, so that none needs quotation marks or escapes.
function textField(tensor) {
  const boxes = html("div", { class: "stack" }, dataBox(tensor, `Data of ${tensor.name}`, "hello world"));
  const more = html("button", { "aria-label": `Add a text to ${tensor.name}`, click() {
    boxes.append(dataBox(tensor, `Text ${boxes.children.length + 1} of ${tensor.name}`, ""));
    boxes.lastChild.focus();
    changed(boxes);
  } }, "+");
  const fewer = html("button", { "aria-label": `Remove a text from ${tensor.name}`, click() {
    if (boxes.children.length > 1) boxes.lastChild.remove();
    changed(boxes);
  } }, "−");
  return [html("div", { class: "texts" }, boxes, more, fewer), () => [...boxes.children].map((box) => box.value)];
}

function inputRow(tensor) {
  const least = tensor.shape.map((size) => Math.max(size, 1));
  const free = tensor.shape.lastIndexOf(-1);
  let follows = free >= 0; // The last free size follows the number of values, until a shape is typed.
  const shape = html("input", { "aria-label": `Shape of ${tensor.name}`, value: least.join(", "), input() { follows = false; } });
  const [data, typed] = tensor.datatype === "BYTES" ? textField(tensor) : numberField(tensor, product(least));
  data.addEventListener("input", () => {
    const size = typed().length / product(least);
    if (follows) shape.value = (Number.isInteger(size) && size > 0 ? least.with(free, size) : least).join(", ");
  });
  return { cells: [tensor.name, shape, data], read: () => (tensor.optional && !typed().join("") ? [] : [readInput(tensor, shape.value, typed())]) };
}

function sequenceParameters({ sequence_batching: sequences }) {
  if (!sequences) return "";
  const byText = sequences.control_input.some((input) => input.control[0].data_type === "TYPE_STRING");
  return `{"sequence_id": ${byText ? '"1"' : 1}, "sequence_start": true, "sequence_end": true}`;
}

const textPane = (name, ...texts) => html("pre", { class: "texts-out", "aria-label": `Text of ${name}`, "data-name": name }, ...texts);

async function showResponse(response, answer) {
  const json = await response.text();
  for (const { name, datatype, data } of JSON.parse(json).outputs ?? []) {
    if (datatype === "BYTES") answer.append(textPane(name, data.slice(0, MOST_PIECES).map((text) => html("div", {}, cut(text)))));
  }
  answer.append(html("pre", { "aria-label": "Response" }, cut(json.replace(/\{"name":/g, "\n  $&").replace(/\]\}$/, "\n]}"))));
}

async function showStream(response, answer, outputs) {
  const panes = outputs.filter((output) => output.datatype === "BYTES").map(({ name }) => [name, textPane(name)]);
  const log = html("pre", { "aria-label": "Response" });
  answer.append(...panes.map(([, pane]) => pane), log);
  const append = (pane, piece) => {
    pane.append(piece);
    if (pane.children.length > MOST_PIECES) pane.firstChild.remove();
    pane.scrollTop = pane.scrollHeight;
  };
  for await (const event of events(response)) {
    const fields = JSON.parse(event);
    append(log, html("div", { class: "error" in fields ? "error" : "" }, cut(event)));
    for (const [name, pane] of panes) for (const text of [fields[name] ?? []].flat()) append(pane, html("span", {}, cut(text)));
  }
}

export function requestForm(model, config) {
  const streams = !!config.model_transaction_policy?.decoupled;
  const rows = tensors(config, config.input).map(inputRow);
  const parameters = html("input", { "aria-label": "Parameters", value: sequenceParameters(config), placeholder: "{}" });
  return trial({
    title: "Try it",
    action: "Send",
    fields: table(["Input", "Shape", "Data (one value fills the shape)"],
      [...rows.map((row) => row.cells), [html("span", { class: "quiet" }, "parameters"), "", parameters]], { class: "form" }),
    describe() {
      const request = { model, streams, inputs: rows.flatMap((row) => row.read()), parameters: readParameters(parameters.value.trim()) };
      return { ...request, path: `${modelPath(model)}/${streams ? "generate_stream" : "infer"}`, body: body(request) };
    },
    show: (response, answer) => (streams ? showStream(response, answer, tensors(config, config.output)) : showResponse(response, answer)),
  });
}
