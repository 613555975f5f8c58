// A form for each task: embeddings, reranking, classification and chat.

import { events } from "./api.js";
import { html, table } from "./dom.js";
import { changed, trial } from "./trial.js";

const box = (rows, text) => html("textarea", { rows }, text);
const labelled = (label, field) => {
  field.setAttribute("aria-label", label);
  return html("label", { class: "field" }, html("span", { class: "quiet" }, label), field);
};

function lines(field, least, what) {
  const found = field.value.split("\n").filter((line) => line.trim());
  if (found.length < least) throw new Error(`Type ${what}, each on a line of its own.`);
  return found;
}

// ranking lists [text, score] pairs, the best first.
const ranking = (headings, scored) => table(headings, scored.toSorted((a, b) => b[1] - a[1]).map(([text, score]) =>
  [text, html("span", { class: "score" }, html("meter", { value: score, "aria-hidden": true }), score.toFixed(3))]));

function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, value, i) => sum + value * y[i], 0);
  return dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
}

function embed(model) {
  const first = box(1, "A snail crawls over a rock.");
  const others = box(3, "Something with a shell moves slowly.\nThe tide is coming in.\nInterest rates rose again.");
  return {
    title: "Compare sentences", action: "Compare", fields: [labelled("Sentence", first), labelled("Others, one on each line", others)],
    describe: () => ({ path: "v1/embeddings", body: JSON.stringify({ model, input: [first.value, ...lines(others, 1, "other sentences")] }) }),
    async show(response, answer, request) {
      const [own, ...rest] = (await response.json()).data.map((each) => each.embedding);
      const { input } = JSON.parse(request.body);
      answer.append(ranking(["Sentence", "Cosine similarity"], rest.map((other, i) => [input[i + 1], cosine(own, other)])));
    },
  };
}

function rerank(model) {
  const query = box(1, "Where do snails live?");
  const passages = box(3, "Interest rates rose again.\nNerite snails live on rocks by the sea.\nThe tide is coming in.");
  return {
    title: "Rank passages", action: "Rank", fields: [labelled("Query", query), labelled("Passages, one on each line", passages)],
    describe: () => ({ path: "v1/rerank", body: JSON.stringify({ model, query: query.value, documents: lines(passages, 1, "passages") }) }),
    async show(response, answer, request) {
      const { documents } = JSON.parse(request.body);
      answer.append(ranking(["Passage", "Relevance"], (await response.json()).results.map((each) => [documents[each.index], each.relevance_score])));
    },
  };
}

async function showLabels(response, answer) {
  answer.append(ranking(["Label", "Score"], (await response.json()).data[0].labels.slice(0, 10).map((each) => [each.label, each.score])));
}

function classifyText(model) {
  const text = box(2, "What a lovely day by the sea.");
  return {
    title: "Classify a text", action: "Classify", fields: [labelled("Text", text)], show: showLabels,
    describe: () => ({ path: "v1/classify", body: JSON.stringify({ model, input: text.value }) }),
  };
}

const dataURL = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
  reader.readAsDataURL(file);
});

function classifyPicture(model) {
  const preview = html("canvas", { hidden: "", role: "img", "aria-label": "Preview" });
  async function take() {
    if (!picker.files.length) return;
    zone.closest("section").querySelector("button.primary").click();
    // The server's answer says what is wrong with a file that the browser cannot show.
    const picture = await createImageBitmap(picker.files[0], { resizeHeight: 160 }).catch(() => null);
    preview.hidden = !picture;
    if (picture) Object.assign(preview, { width: picture.width, height: picture.height }).getContext("2d").drawImage(picture, 0, 0);
  }
  const picker = html("input", { type: "file", accept: "image/*", "aria-label": "Picture", change: take });
  const zone = html("div", { class: "drop", dragover: (event) => event.preventDefault(), drop(event) {
    event.preventDefault();
    picker.files = event.dataTransfer.files;
    take();
  } }, preview, "Drop a picture here, or choose one.", picker);
  return {
    title: "Classify a picture", action: "Classify", fields: [zone], show: showLabels,
    describe() {
      const [file] = picker.files;
      if (!file) throw new Error("Choose a picture first.");
      const body = (input) => JSON.stringify({ model, input });
      return { path: "v1/classify", file: file.name, body: body(""), load: async () => body(await dataURL(file)) };
    },
  };
}

function chat(model) {
  let messages = [];
  const transcript = html("div", { class: "stack", role: "log", "aria-label": "Conversation" });
  const message = box(2, "Tell me about sea snails.");
  const turn = ({ role, content }) => html("pre", { class: `turn ${role}`, "data-name": role }, content);
  const remember = (kept) => {
    messages = kept;
    transcript.replaceChildren(...messages.map(turn));
    changed(message);
  };
  return {
    title: "Chat", action: "Say",
    fields: [transcript, labelled("Message", message), html("div", {}, html("button", { click: () => remember([]) }, "New conversation"))],
    describe: () => ({
      path: "v1/chat/completions", streams: true,
      body: JSON.stringify({ model, messages: [...messages, { role: "user", content: message.value }], stream: true }),
    }),
    async show(response, _, request) {
      const reply = { role: "assistant", content: "" };
      message.value = "";
      remember([...JSON.parse(request.body).messages, reply]);
      const shown = transcript.lastChild;
      for await (const event of events(response)) {
        const { choices, error } = event === "[DONE]" ? {} : JSON.parse(event);
        if (error) throw new Error(error.message);
        reply.content += choices?.[0]?.delta.content ?? "";
        shown.textContent = reply.content;
      }
    },
  };
}

const forms = { embed, rerank, classify_text: classifyText, classify_picture: classifyPicture, chat };

export const taskForm = ({ task, name }) => trial(forms[task](name));
