// Reads what is typed into the form. Values become JSON literals, because a JavaScript number cannot hold every INT64.

const MOST_ELEMENTS = 4 << 20;

export const tensors = (config, declared) => declared.map(({ name, data_type, dims, optional }) => ({
  name, optional, datatype: data_type.replace("TYPE_", "").replace("STRING", "BYTES"),
  shape: config.max_batch_size > 0 ? [-1, ...dims] : dims,
}));

export const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

// words splits a list, whose brackets may be left out.
export const words = (list) => list.match(/[^\s,[\]]+/g) ?? [];

// reader returns what a type's values look like, and a function that gives a word's literal if it is one of them.
function reader(datatype) {
  if (datatype === "BYTES") return ["text", JSON.stringify];
  if (datatype === "BOOL") return ["true or false", (word) => /^(true|false)$/i.test(word) && word.toLowerCase()];
  const [, unsigned, bits] = datatype.match(/^(U?)INT(\d+)$/) ?? [];
  if (!bits) return ["a number", (word) => Number.isFinite(Number(word)) && String(Number(word))];
  const least = unsigned ? 0n : -(2n ** BigInt(bits - 1));
  const most = least + 2n ** BigInt(bits) - 1n;
  return [`a whole number from ${least} to ${most}`,
    (word) => /^[+-]?\d+$/.test(word) && BigInt(word) >= least && BigInt(word) <= most && String(BigInt(word))];
}

export function readInput({ name, datatype }, shapeText, typed) {
  const shape = words(shapeText).map((word) => {
    if (!/^\d+$/.test(word)) throw new Error(`The shape of ${name} has "${word}"; expected whole numbers from 0`);
    return Number(word);
  });
  const [expected, literal] = reader(datatype);
  const values = typed.map((word) => {
    const value = literal(word);
    if (!value) throw new Error(`${name} is ${datatype} and has "${word}"; expected ${expected}`);
    return value;
  });
  const count = product(shape);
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

const filled = ({ values, count }) => (values.length === count ? values : Array(count).fill(values[0]));

// nested writes a shape as lists within lists.
function nested(values, [size, ...rest]) {
  const step = product(rest);
  const parts = rest.length ? Array.from({ length: size }, (_, i) => nested(values.slice(i * step, (i + 1) * step), rest)) : values;
  return `[${parts.join(", ")}]`;
}

// body writes the request of the infer route, or of generate_stream.
export function body({ inputs, parameters, streams }) {
  const text = JSON.stringify;
  const fields = streams ? inputs.map((input) => `${text(input.name)}: ${nested(filled(input), input.shape)}`) : [`"inputs": [${inputs.map((input) =>
    `\n  {"name": ${text(input.name)}, "datatype": "${input.datatype}", "shape": [${input.shape.join(", ")}], "data": [${filled(input).join(", ")}]}`)}\n]`];
  return `{${[...fields, ...(parameters ? [`"parameters": ${parameters}`] : [])].join(", ")}}`;
}
