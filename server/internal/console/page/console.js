// Follows the server once a second. A part of the page is redrawn only when its data has changed,
// so that what the user types or selects stays.

import { call, modelPath, read, token } from "./api.js";
import { html, replace } from "./dom.js";
import { details, modelList, refusals, status } from "./model.js";
import { plots, record } from "./plots.js";

const element = (id) => document.getElementById(id);
const drawn = new Map();
const visited = new Map(); // The forms of each model, with what was typed into them.
let turn = 0;
let timer;
let lastAnswer;

function draw(id, data, build) {
  const key = JSON.stringify(data);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  replace(element(id), build());
}

function drawDetails(model, config) {
  const key = JSON.stringify([model?.name, model?.version, model?.task, config]);
  if (config && !visited.has(key)) visited.set(key, details(model, config));
  draw("details", key, () => visited.get(key) ?? []);
}

function memory({ used, limit }) {
  const megabytes = (bytes) => Math.round(bytes / 2 ** 20).toLocaleString("en");
  return [html("meter", { value: used, max: limit, "aria-label": "Memory budget" }), ` ${megabytes(used)} of ${megabytes(limit)} MiB`];
}

function choose(index, name) {
  const version = new URLSearchParams(location.hash.slice(1)).get("version");
  const named = index.filter((model) => model.name === name);
  return named.find((model) => model.version === version) ?? named.findLast((model) => model.state === "READY") ?? named.at(-1);
}

function explain(error, stale) {
  if (error.status === 401) return token.get() ? `The token was refused: ${error.message}` : "This server needs a token. Enter it above.";
  const age = stale ? ` What is shown is stale, from ${lastAnswer.toLocaleTimeString()}.` : "";
  return error.status ? `${error.message}${age}` : `Not connected: the server does not answer (${error.message}).${age} The page keeps trying.`;
}

// report shows an error, or that there is none. An error that is `total` left the whole page without news.
function report(error, total) {
  const locked = error?.status === 401;
  const lost = !!error && !error.status;
  const stale = !!(total && lastAnswer && !locked);
  document.body.classList.toggle("stale", stale);
  element("connection").className = `state ${lost ? "UNAVAILABLE" : "READY"}`;
  draw("connection", lost, () => [lost ? "● not connected" : "● connected"]);
  const message = error && explain(error, stale);
  element("alert").hidden = !error;
  draw("alert", [message], () => [message]);
  if (locked) {
    element("login").hidden = false;
    for (const id of ["models", "memory", "status", "plots", "refusals", "details"]) draw(id, null, () => []);
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  let failure;
  let total = false;
  // One area may be restricted, or a model may just have gone.
  const optional = (path) => read(path).catch((error) => { if (!error.status) throw error; failure = error; });
  try {
    const index = await read("v2/repository/index", { method: "POST" });
    const name = new URLSearchParams(location.hash.slice(1)).get("model") ?? index[0]?.name ?? "";
    const model = choose(index, name);
    const [server, statistics, state, config] = await Promise.all([
      optional("v2"), optional("v2/models/stats"), optional(`ui/state?${new URLSearchParams({ model: name })}`),
      model?.state === "READY" ? optional(`${modelPath(model)}/config`) : undefined,
    ]);
    if (mine !== turn) return;
    lastAnswer = new Date();
    const served = new Map(state?.models?.map((each) => [modelPath(each), each]));
    for (const each of index) Object.assign(each, served.get(modelPath(each)));
    record(statistics?.model_stats ?? []);
    draw("server", [server?.version], () => [server && `${server.version} at ${location.host}`]);
    draw("memory", [state?.memory], () => (state?.memory?.limit ? memory(state.memory) : []));
    draw("models", [index, model], () => modelList(index, model));
    draw("status", [model, config, index.length], () => status(model, config, !index.length));
    draw("plots", mine, () => (model?.state === "READY" && statistics ? plots(model) : []));
    draw("refusals", [name, state?.refusals], () => refusals(model, state?.refusals ?? []));
    drawDetails(model, config);
  } catch (error) {
    if (mine !== turn) return;
    [failure, total] = [error, true];
    record([]);
  }
  report(failure, total);
  timer = setTimeout(refresh, 1000);
}

element("token").value = token.get();
element("login").hidden = !token.get();
element("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header holds only such characters, and the browser would refuse to send any other.
  const usable = /^[ -~]*$/.test(element("token").value.trim());
  element("token").setCustomValidity(usable ? "" : "A token has only ASCII letters, digits and signs.");
  if (!element("token").reportValidity()) return;
  token.set(element("token").value);
  refresh();
});
element("token").addEventListener("input", (event) => event.target.setCustomValidity(""));
// A plain link could not carry the token.
element("openapi").addEventListener("click", () => call("openapi.json").then(async (response) => {
  html("a", { href: URL.createObjectURL(await response.blob()), download: "openapi.json" }).click();
}, report));
addEventListener("hashchange", refresh);
refresh();
