// Builds elements. A child that is a string becomes a text node, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) => html("section", { class: "card", "aria-label": title }, html("h2", {}, title), ...children);

export const table = (headings, rows, attributes = {}) => html("table", attributes,
  html("tr", {}, headings.map((heading) => html("th", {}, heading))),
  rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))));

export const link = (model, version = "") => "#" + new URLSearchParams(version ? { model, version } : { model });

// replace puts new children in a parent. The keyboard's focus moves to the successor of the element that had it.
export function replace(parent, children) {
  const identity = (element) => element.getAttribute("href") ?? element.getAttribute("aria-label") ?? element.textContent;
  const focused = parent.contains(document.activeElement) && document.activeElement;
  parent.replaceChildren(...children.filter(Boolean));
  if (!focused) return;
  const successor = [...parent.querySelectorAll(focused.localName)].find((element) => identity(element) === identity(focused));
  (successor ?? document.querySelector("main")).focus({ preventScroll: true });
}
