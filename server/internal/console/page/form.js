// The form that tries a model, with the response and the matching code beside it.

import { address, call, events, modelPath, token } from "./api.js";
import { card, html, table } from "./dom.js";
import { body, curl, python, readInput, readParameters, tensors } from "./request.js";

// The page shows so much of a response or of code, and keeps so many events.
const MOST_TEXT = 50000;
const MOST_EVENTS = 1000;

const cut = (text) => (text.length > MOST_TEXT ? `${text.slice(0, MOST_TEXT)}\n… and ${text.length - MOST_TEXT} more characters` : text);

function inputRow(tensor, streams) {
  const example = { BYTES: '"hello world"', BOOL: "true" }[tensor.datatype] ?? "1";
  const shape = tensor.shape.map((size) => Math.max(size, 1));
  const count = shape.reduce((a, b) => a * b, 1);
  return {
    tensor,
    // A stream's route takes the shape from the number of values.
    shape: html("input", { "aria-label": `Shape of ${tensor.name}`, value: shape.join(", "), hidden: streams && "" }),
    data: html("textarea", { "aria-label": `Data of ${tensor.name}`, rows: 1, spellcheck: "false", placeholder: tensor.optional ? "left out" : "" },
      tensor.optional ? "" : Array(count <= 16 ? count : 1).fill(example).join(", ")),
  };
}

function sequenceParameters({ sequence_batching: sequences }) {
  if (!sequences) return "";
  const byText = sequences.control_input.some((input) => input.control[0].data_type === "TYPE_STRING");
  return `{"sequence_id": ${byText ? '"1"' : 1}, "sequence_start": true, "sequence_end": true}`;
}

async function exchange(request, output, timing, signal) {
  const start = performance.now();
  const took = () => `${(performance.now() - start).toFixed(1)} ms`;
  const response = await call(request.url, { method: "POST", body: body(request), signal });
  if (!request.streams) {
    const text = await response.text();
    timing.textContent = `answered in ${took()}`;
    output.append(cut(text.replace(/\{"name":/g, "\n  $&").replace(/\]\}$/, "\n]}")));
    return;
  }
  let count = 0;
  for await (const event of events(response)) {
    output.append(html("div", { class: "error" in JSON.parse(event) ? "error" : "" }, cut(event)));
    if (++count > MOST_EVENTS) output.firstChild.remove();
    output.scrollTop = output.scrollHeight;
    timing.textContent = `${count} so far`;
  }
  timing.textContent = `${count} ${count === 1 ? "response" : "responses"} in ${took()}`;
}

// codePanel returns the panel, and the function that brings it up to date.
function codePanel(describe) {
  const code = html("pre", { "aria-label": "Code" });
  let [write, whole] = [curl, ""];
  const tabs = [["curl", curl], ["Python", python]].map(([label, writer]) =>
    Object.assign(html("button", { click() { write = writer; update(); } }, label), { writer }));
  function update() {
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.writer === write);
    try {
      [whole, code.className] = [write(describe()), ""];
    } catch (error) {
      [whole, code.className] = [error.message, "error"];
    }
    code.textContent = cut(whole);
  }
  update();
  const copy = navigator.clipboard && html("button", { click: () => navigator.clipboard.writeText(whole) }, "Copy");
  return [html("div", { class: "stack" }, html("div", { class: "row" }, tabs, copy), code), update];
}

export function requestForm(model, config) {
  const streams = !!config.model_transaction_policy?.decoupled;
  const rows = tensors(config, config.input).map((tensor) => inputRow(tensor, streams));
  const parameters = html("input", { "aria-label": "Parameters", value: sequenceParameters(config), placeholder: "{}" });
  const describe = () => ({
    model, streams, secured: !!token.get(), base: address("."), parameters: readParameters(parameters.value.trim()),
    url: address(`${modelPath(model)}/${streams ? "generate_stream" : "infer"}`),
    inputs: rows.filter((row) => !row.tensor.optional || row.data.value.trim())
      .map((row) => readInput(row.tensor, row.shape.value, row.data.value, streams)),
  });
  const output = html("pre", { "aria-label": "Response", "aria-live": "polite" });
  const timing = html("span", { class: "quiet", role: "status" });
  let running;
  const button = html("button", { class: "primary", click: () => (running ? running.abort() : send()) }, "Send");
  async function send() {
    running = new AbortController();
    addEventListener("hashchange", () => running?.abort(), { signal: running.signal });
    [button.textContent, output.textContent, timing.textContent] = ["Cancel", "", ""];
    try {
      await exchange(describe(), output, timing, running.signal);
    } catch (error) {
      output.append(html("div", { class: "error" }, running.signal.aborted ? "Cancelled." : error.message));
    }
    running.abort();
    [running, button.textContent] = [null, "Send"];
  }
  const [code, update] = codePanel(describe);
  const fields = table(["Input", streams ? "" : "Shape", "Data (one value fills the shape)"],
    [...rows.map((row) => [row.tensor.name, row.shape, row.data]), [html("span", { class: "quiet" }, "parameters"), "", parameters]],
    { class: "form", input: update });
  return card("Try it", html("div", { class: "stack" }, fields,
    html("div", { class: "pair" }, html("div", { class: "stack" }, html("div", { class: "row" }, button, timing), output), code)));
}
