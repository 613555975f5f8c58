// Calls the server's ordinary routes, with the token that this tab was given.

export const token = {
  get: () => sessionStorage.getItem("nerite-token") ?? "",
  set: (value) => sessionStorage.setItem("nerite-token", value.trim()),
};

export const address = (path) => new URL(path, location.href).href;

export const modelPath = ({ name, version }) => `v2/models/${encodeURIComponent(name)}/versions/${encodeURIComponent(version)}`;

// call returns a response that is OK, or throws. Only an error in the server's own words has a status:
// any other comes from the network or from a proxy.
export async function call(path, options = {}) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(address(path), { ...options, headers });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw error ? Object.assign(new Error(error.message ?? error), { status: response.status }) : new Error(`HTTP status ${response.status}`);
}

export const read = async (path, options) => (await call(path, { signal: AbortSignal.timeout(5000), ...options })).json();

// events yields the data of each server-sent event as it arrives.
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done;) {
    const whole = (rest + part.value).split("\n\n");
    rest = whole.pop();
    yield* whole.map((event) => event.slice("data: ".length));
  }
}
