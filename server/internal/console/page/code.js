// Writes a request as curl and as Python. A request has a `url` and a JSON `body`. With a `file`, the code
// reads that file into the body's last field, which is empty text.

const text = JSON.stringify;
const shellWord = (word) => `'${word.replaceAll("'", "'\\''")}'`;

export function curl({ url, body, file, streams, secured }) {
  const command = `curl ${streams ? "-N " : ""}${secured ? '-H "Authorization: Bearer $TOKEN" ' : ""}${shellWord(url)}`;
  if (file) {
    const end = body.lastIndexOf('"');
    return `{ printf %s ${shellWord(body.slice(0, end))}\n  base64 < ${shellWord(file)} | tr -d '\\n'\n  echo '"}'\n} | ${command} -d @-`;
  }
  // An argument's length is limited.
  return `${command} \\\n  -d ${body.length > 30000 ? `@- <<'END'\n${body}\nEND` : shellWord(body)}`;
}

const pythonLiterals = (json) => json.replace(/"(?:[^"\\]|\\.)*"|true|false|null/g, (word) =>
  ({ true: "True", false: "False", null: "None" })[word] ?? text(JSON.parse(word)));

function pythonArray({ datatype, shape, count, values }) {
  const special = { BYTES: "object", BOOL: "bool", BF16: "ml_dtypes.bfloat16" }[datatype];
  const dtype = special ?? `np.${datatype.replace("FP", "float").toLowerCase()}`;
  const [list, size] = [pythonLiterals(values.join(", ")), `[${shape.join(", ")}]`];
  return values.length === 1 || !count ? `np.full(${size}, ${list || 0}, ${dtype})` : `np.array([${list}], ${dtype}).reshape(${size})`;
}

function pythonJSON({ url, body, file, streams, secured }, headers) {
  return [
    !!file && "import base64", "import json", secured && "import os", "import urllib.request", "",
    `body = ${pythonLiterals(body)}`,
    !!file && `body["input"] = base64.b64encode(open(${text(file)}, "rb").read()).decode()`,
    `request = urllib.request.Request(${text(url)}, json.dumps(body).encode()${headers})`,
    ...(streams
      ? ["for line in urllib.request.urlopen(request):", '    if line.startswith(b"data: {"):', "        print(json.loads(line[6:]))"]
      : ["print(json.load(urllib.request.urlopen(request)))"]),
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
  return (request.inputs && !request.streams ? pythonInfer : pythonJSON)(request, headers).filter((line) => line !== false).join("\n");
}
