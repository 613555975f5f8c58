// Turns the form's text into a request, and into the curl and Python that send the same.
// Values stay the literals that were typed, because a JavaScript number cannot hold every INT64.

const MOST_ELEMENTS = 4 << 20;
const text = JSON.stringify;

export const tensors = (config, declared) => declared.map(({ name, data_type, dims, optional }) => ({
  name, optional, datatype: data_type.replace("TYPE_", "").replace("STRING", "BYTES"),
  shape: config.max_batch_size > 0 ? [-1, ...dims] : dims,
}));

// literals returns the JSON values in a list, whose brackets may be left out.
function literals(list, what) {
  let values;
  try {
    values = JSON.parse(`[${list}]`).flat(Infinity);
  } catch { /* It is reported below. */ }
  if (!values || values.some((value) => typeof value === "object")) {
    throw new Error(`${what}: expected values with commas between them, and text in "quotation marks"`);
  }
  return (list.match(/"(?:[^"\\]|\\.)*"|[^\s,[\]]+/g) ?? []).map((each) => (each[0] === '"' ? text(JSON.parse(each)) : each));
}

export function readInput({ name, datatype }, shapeText, dataText, streams) {
  const shape = literals(shapeText, `The shape of ${name}`).map(Number);
  const values = literals(dataText, `The data of ${name}`);
  const count = streams && values.length !== 1 ? values.length : shape.reduce((a, b) => a * b, 1);
  if (!shape.every((size) => Number.isInteger(size) && size >= 0)) throw new Error(`The shape of ${name}: expected whole numbers from 0`);
  if (count > MOST_ELEMENTS) throw new Error(`${name} has ${count} elements; the console sends at most ${MOST_ELEMENTS}`);
  if (values.length !== count && values.length !== 1) throw new Error(`${name} has ${values.length} values; expected ${count}, or one to fill the shape`);
  return { name, datatype, shape, count, values };
}

export function readParameters(source) {
  try {
    if (JSON.parse(source || "{}").constructor === Object) return source.trim().replaceAll("\n", " ");
  } catch { /* It is reported below. */ }
  throw new Error('The parameters: expected a JSON object, such as {"priority": 1}');
}

const data = ({ values, count }) => `[${(values.length === count ? values : Array(count).fill(values[0])).join(", ")}]`;

export function body({ inputs, parameters, streams }) {
  const fields = streams ? inputs.map((input) => `${text(input.name)}: ${data(input)}`) : [`"inputs": [${inputs.map((input) =>
    `\n  {"name": ${text(input.name)}, "datatype": "${input.datatype}", "shape": [${input.shape.join(", ")}], "data": ${data(input)}}`)}\n]`];
  return `{${[...fields, ...(parameters ? [`"parameters": ${parameters}`] : [])].join(", ")}}`;
}

const shellWord = (word) => `'${word.replaceAll("'", "'\\''")}'`;

export function curl(request) {
  const flags = (request.streams ? "-N " : "") + (request.secured ? '-H "Authorization: Bearer $TOKEN" ' : "");
  const json = body(request);
  // An argument's length is limited.
  return `curl ${flags}${shellWord(request.url)} \\\n  -d ${json.length > 30000 ? `@- <<'END'\n${json}\nEND` : shellWord(json)}`;
}

const pythonLiterals = (json) => json.replace(/"(?:[^"\\]|\\.)*"|true|false|null/g, (word) =>
  ({ true: "True", false: "False", null: "None" })[word] ?? text(JSON.parse(word)));

function pythonArray({ datatype, shape, count, values }) {
  const special = { BYTES: "object", BOOL: "bool", BF16: "ml_dtypes.bfloat16" }[datatype];
  const dtype = special ?? `np.${datatype.replace("FP", "float").toLowerCase()}`;
  const [list, size] = [pythonLiterals(values.join(", ")), `[${shape.join(", ")}]`];
  return values.length === 1 || !count ? `np.full(${size}, ${list || 0}, ${dtype})` : `np.array([${list}], ${dtype}).reshape(${size})`;
}

function pythonStream(request, headers) {
  return [
    "import json", request.secured && "import os", "import urllib.request", "",
    `body = ${pythonLiterals(body(request))}`,
    `request = urllib.request.Request(${text(request.url)}, json.dumps(body).encode()${headers})`,
    "for line in urllib.request.urlopen(request):",
    '    if line.startswith(b"data: "):',
    "        print(json.loads(line[6:]))",
  ];
}

function pythonInfer({ model, base, inputs, parameters, secured }, headers) {
  const url = new URL(base);
  // tritonclient takes these as arguments, and refuses them as parameters.
  const own = ["sequence_id", "sequence_start", "sequence_end", "priority", "timeout"];
  const others = Object.keys(JSON.parse(parameters || "{}")).some((key) => !own.includes(key));
  const extra = others ? ", **options, parameters=parameters" : ", **parameters";
  return [
    secured && "import os", inputs.some((input) => input.datatype === "BF16") && "import ml_dtypes",
    "import numpy as np", "import tritonclient.http as triton", "",
    `client = triton.InferenceServerClient(${text(url.host + url.pathname.slice(0, -1))}${url.protocol === "https:" ? ", ssl=True" : ""})`,
    "inputs = [",
    ...inputs.map((input) => `    triton.InferInput(${text(input.name)}, [${input.shape.join(", ")}], "${input.datatype}")\n`
      + `    .set_data_from_numpy(${pythonArray(input)}),`),
    "]",
    !!parameters && `parameters = ${pythonLiterals(parameters)}`,
    others && `options = {key: parameters.pop(key) for key in ${text(own)} if key in parameters}`,
    `result = client.infer(${text(model.name)}, inputs, ${text(model.version)}${parameters ? extra : ""}${headers})`,
    'for output in result.get_response()["outputs"]:',
    '    print(output["name"], result.as_numpy(output["name"]))',
  ];
}

export function python(request) {
  const headers = request.secured ? ', headers={"Authorization": "Bearer " + os.environ["TOKEN"]}' : "";
  return (request.streams ? pythonStream : pythonInfer)(request, headers).filter((line) => line !== false).join("\n");
}
