// Describes the models: the list, and the chosen one's state, refusals, tensors and forms.

import { card, html, link, table } from "./dom.js";
import { requestForm } from "./form.js";
import { ensembleGraph } from "./graph.js";
import { taskForm } from "./tasks.js";
import { tensors } from "./values.js";

function state(model) {
  const [kind, words] = model.outdated ? ["OUTDATED", "serving the earlier version"] : [model.state ?? "", model.state ?? "not loaded"];
  return html("span", { class: `state figure ${kind}` }, "● ", words.toLowerCase());
}

export function modelList(index, chosen) {
  const several = (model) => index.some((other) => other !== model && other.name === model.name);
  return index.map((model) => html("a", { href: link(model.name, several(model) ? model.version : ""), "aria-current": model === chosen && "page" },
    html("span", { class: "name" }, model.name, several(model) && model.version && html("span", { class: "quiet" }, ` v${model.version}`)),
    state(model),
    model.outdated && html("small", { class: "error", title: model.reason }, model.reason.replace(/^.*?: /, ""))));
}

export function status(model, config, empty) {
  if (!model) return [html("p", { class: "quiet" }, empty ? "The repository holds no model. `nerite pull ORG/NAME` adds one." : "Choose a model.")];
  const facts = [
    model.version && `version ${model.version}`,
    config?.backend || config?.platform,
    model.device !== "ensemble" && model.device && `runs on ${model.device}`,
    config?.max_batch_size > 0 && `batches of up to ${config.max_batch_size}`,
    config?.sequence_batching && "sequences",
    config?.model_transaction_policy?.decoupled && "streams",
  ];
  const wrong = model.outdated || (model.state !== "READY" && model.reason !== "unloaded");
  return [
    html("div", { class: "row" }, html("h1", {}, model.name), state(model), html("span", { class: "quiet" }, facts.filter(Boolean).join(" · "))),
    model.reason && card("Reason", html("pre", { class: wrong ? "error" : "" }, model.reason)),
  ];
}

// A request that names no served model, or has no token, counts for the server alone.
export function refusals(model, counts) {
  const reasons = [...new Set(counts.map((each) => each.reason))].sort();
  const sum = (some) => some.reduce((total, each) => total + each.count, 0).toLocaleString("en");
  return [reasons.length > 0 && card("Refused requests", table(["Reason", "This model", "Whole server"], reasons.map((reason) => {
    const all = counts.filter((each) => each.reason === reason);
    return [reason.replaceAll("_", " "), sum(all.filter((each) => each.model === model?.name)), sum(all)];
  })))];
}

// configText leaves out what is empty or off, and keeps a list of numbers on one line.
function configText(config) {
  const stated = function (_, value) { return Array.isArray(this) || (value && value.length !== 0) ? value : undefined; };
  return JSON.stringify(config, stated, 2).replace(/\[\n[-\d,\s]+\]/g, (list) => `[${JSON.parse(list).join(", ")}]`);
}

export function details(model, config) {
  const list = (title, declared) => card(title, table(["Name", "Type", "Shape"], tensors(config, declared).map((tensor) => [
    tensor.name + (tensor.optional ? " (optional)" : ""), tensor.datatype, html("code", {}, `[${tensor.shape.join(", ")}]`),
  ])));
  return [
    model.task && taskForm(model),
    config.ensemble_scheduling && card("Ensemble", html("div", { class: "scroll" }, ensembleGraph(config))),
    html("div", { class: "pair" }, list("Inputs", config.input), list("Outputs", config.output)),
    requestForm(model, config),
    html("details", { class: "card" }, html("summary", {}, html("h2", {}, "Config")), html("pre", {}, configText(config))),
  ];
}
