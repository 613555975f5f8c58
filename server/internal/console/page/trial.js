// The frame of every form: its fields, the button that sends, the answer, and the same call as code.

import { address, call, token } from "./api.js";
import { curl, python } from "./code.js";
import { card, html } from "./dom.js";

// The page shows so much of a response or of code.
const MOST_TEXT = 50000;

export const cut = (text) => (text.length > MOST_TEXT ? `${text.slice(0, MOST_TEXT)}\n… and ${text.length - MOST_TEXT} more characters` : text);

// codePanel returns the panel, and the function that brings it up to date.
function codePanel(request) {
  const code = html("pre", { class: "code", "aria-label": "Code" });
  const note = html("span", { class: "quiet", role: "status" });
  let [write, whole] = [curl, ""];
  const tabs = [["curl", curl], ["Python", python]].map(([label, writer]) =>
    Object.assign(html("button", { click() { write = writer; update(); } }, label), { writer }));
  // A browser gives the clipboard only to a page on localhost or behind TLS.
  const copy = html("button", {
    hidden: !navigator.clipboard && "",
    async click() {
      update();
      note.textContent = await navigator.clipboard.writeText(whole).then(() => "Copied.", (error) => `Not copied: ${error.message}`);
    },
  }, "Copy");
  function update() {
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.writer === write);
    try {
      [whole, copy.disabled] = [write(request()), false];
    } catch (error) {
      [whole, copy.disabled] = [error.message, true];
    }
    code.classList.toggle("quiet", copy.disabled);
    [code.textContent, note.textContent] = [cut(whole), ""];
  }
  update();
  return [html("div", { class: "stack" }, html("div", { class: "row" }, tabs, copy, note), code), update];
}

// trial builds a form. `describe` reads the fields, and returns the request with its `path`, or throws. `show` reads
// the response into the answer's element. A request's `load`, if it has one, gives the body to send.
export function trial({ title, action, fields, describe, show }) {
  const request = () => {
    const described = describe();
    return { ...described, url: address(described.path), base: address("."), secured: !!token.get() };
  };
  const answer = html("div", { class: "stack", role: "group", "aria-label": "Answer", "aria-live": "polite" });
  const timing = html("span", { class: "quiet", role: "status" });
  const [code, update] = codePanel(request);
  let running;
  const button = html("button", { class: "primary", click: () => (running ? running.abort() : send()) }, action);
  async function send() {
    running = new AbortController();
    const { signal } = running;
    addEventListener("hashchange", () => running.abort(), { signal });
    [button.textContent, answer.textContent, timing.textContent] = ["Cancel", "", ""];
    try {
      const sent = request();
      const start = performance.now();
      await show(await call(sent.url, { method: "POST", body: await sent.load?.() ?? sent.body, signal }), answer, sent);
      timing.textContent = `answered in ${(performance.now() - start).toFixed(1)} ms`;
    } catch (error) {
      answer.append(html("pre", { class: "error" }, signal.aborted ? "Cancelled." : error.message));
    }
    running.abort();
    [running, button.textContent] = [null, action];
    update();
  }
  return card(title, html("div", { class: "stack" }, html("div", { class: "stack", input: update }, fields),
    html("div", { class: "pair" }, html("div", { class: "stack" }, html("div", { class: "row" }, button, timing), answer), code)));
}

// changed tells a form that one of its fields was changed by the page.
export const changed = (field) => field.dispatchEvent(new Event("input", { bubbles: true }));
