// Follows the server once a second. A part of the page is redrawn only when its data has changed,
// so that what the user types or selects stays.

import { call, modelPath, read, token } from "./api.js";
import { card, html, link, table } from "./dom.js";
import { requestForm } from "./form.js";
import { ensembleGraph } from "./graph.js";
import { plots, record } from "./plots.js";
import { tensors } from "./request.js";

const element = (id) => document.getElementById(id);
const drawn = new Map();
let turn = 0;
let timer;

function draw(id, data, build) {
  const key = JSON.stringify(data);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  element(id).replaceChildren(...build().filter(Boolean));
}

const state = (model) => html("span", { class: `state ${model.state ?? ""}` }, "● ", (model.state ?? "not loaded").toLowerCase());

function choose(index) {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const named = index.filter((model) => model.name === (wanted.get("model") ?? index[0].name));
  return named.find((model) => model.version === wanted.get("version")) ?? named.findLast((model) => model.state === "READY") ?? named.at(-1);
}

function modelList(index, chosen) {
  const several = (model) => index.some((other) => other !== model && other.name === model.name);
  return index.map((model) => html("a", { href: link(model.name, several(model) ? model.version : ""), "aria-current": model === chosen && "page" },
    html("span", { class: "name" }, model.name, several(model) && model.version && html("span", { class: "quiet" }, ` v${model.version}`)),
    state(model)));
}

function status(model, config, empty) {
  if (!model) return [html("p", { class: "quiet" }, empty ? "The repository holds no model. `nerite pull ORG/NAME` adds one." : "Choose a model.")];
  const facts = [
    model.version && `version ${model.version}`,
    config?.backend || config?.platform,
    config?.max_batch_size > 0 && `batches of up to ${config.max_batch_size}`,
    config?.sequence_batching && "sequences",
    config?.model_transaction_policy?.decoupled && "streams",
  ];
  return [
    html("div", { class: "row" }, html("h1", {}, model.name), state(model), html("span", { class: "quiet" }, facts.filter(Boolean).join(" · "))),
    model.reason && card("Reason", html("pre", { class: model.reason === "unloaded" ? "" : "error" }, model.reason)),
  ];
}

// configText leaves out what is empty or off, and keeps a list of numbers on one line.
function configText(config) {
  const stated = function (_, value) { return Array.isArray(this) || (value && value.length !== 0) ? value : undefined; };
  return JSON.stringify(config, stated, 2).replace(/\[\n[-\d,\s]+\]/g, (list) => `[${JSON.parse(list).join(", ")}]`);
}

function details(model, config) {
  const list = (title, declared) => card(title, table(["Name", "Type", "Shape"], tensors(config, declared).map((tensor) => [
    tensor.name + (tensor.optional ? " (optional)" : ""), tensor.datatype, html("code", {}, `[${tensor.shape.join(", ")}]`),
  ])));
  return [
    config.ensemble_scheduling && card("Ensemble", html("div", { class: "scroll" }, ensembleGraph(config))),
    html("div", { class: "pair" }, list("Inputs", config.input), list("Outputs", config.output)),
    requestForm(model, config),
    html("details", { class: "card" }, html("summary", {}, html("h2", {}, "Config")), html("pre", {}, configText(config))),
  ];
}

function report(error) {
  element("alert").hidden = !error;
  element("alert").textContent = error?.status ? error.message : `The server does not answer: ${error?.message}`;
  if (error?.status === 401) {
    element("alert").textContent = token.get() ? error.message : "This server needs a token. Enter it at the top right.";
    element("token").hidden = false;
    for (const id of ["models", "status", "plots", "details"]) draw(id, null, () => []);
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  let failure;
  const optional = (path) => read(path).catch((error) => { failure = error; }); // One area may be restricted.
  try {
    const index = await read("v2/repository/index", { method: "POST" });
    const model = choose(index);
    const [server, statistics, config] = await Promise.all([
      optional("v2"), optional("v2/models/stats"), model?.state === "READY" ? optional(`${modelPath(model)}/config`) : undefined,
    ]);
    if (mine !== turn) return;
    record(statistics?.model_stats ?? []);
    draw("server", [server?.version], () => [server && `${server.version} at ${location.host}`]);
    draw("models", [index, model], () => modelList(index, model));
    draw("status", [model, config, index.length], () => status(model, config, !index.length));
    draw("plots", mine, () => (model?.state === "READY" && statistics ? plots(model) : []));
    draw("details", [model?.name, model?.version, config], () => (config ? details(model, config) : []));
  } catch (error) {
    failure = error;
  }
  if (mine !== turn) return;
  report(failure);
  timer = setTimeout(refresh, 1000);
}

element("token").value = token.get();
element("token").hidden = !token.get();
element("token").addEventListener("change", (event) => {
  token.set(event.target.value);
  refresh();
});
// A plain link could not carry the token.
element("openapi").addEventListener("click", () => call("openapi.json").then(async (response) => {
  html("a", { href: URL.createObjectURL(await response.blob()), download: "openapi.json" }).click();
}, report));
addEventListener("hashchange", refresh);
refresh();
