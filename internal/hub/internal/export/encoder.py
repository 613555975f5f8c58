"""Exports a text encoder, a text classifier or a picture classifier, and checks the export.

The arguments are the folder of the original and the folder for the export.
"""

import json
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

print("Loading PyTorch.")

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

# This is how far an output may be from the original's, where that is at most 1 in size. For
# larger outputs the bound grows in proportion.
TOLERANCE = 1e-4

# From this version on, attention is one operator, which ONNX Runtime has a kernel for.
OPSET = 23

TEXTS = [
    "A short one.",
    "The film was long, and I would not watch it again, although the music was rather good.",
    "Größere Städte, 東京 and São Paulo: 42 km?",
    "word " * 100,
    "Yes",
]

Feed = dict[str, Any]


class Graph(torch.nn.Module):  # type: ignore[misc]
    """Gives a model positional inputs and a fixed list of outputs."""

    def __init__(self, model: Any, inputs: list[str], outputs: list[str], whole: bool) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs, self.whole = model, inputs, outputs, whole

    def forward(self, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        feed = dict(zip(self.inputs, tensors, strict=True))
        if self.whole:
            result = self.model(feed)
            return result["token_embeddings"], result["sentence_embedding"]
        result = self.model(**feed)
        return tuple(result[name] for name in self.outputs)


def load(source: Path, config: Any, inputs: list[str]) -> Graph:
    """Loads the original. No code from the hub is run, and no weight may be missing."""
    if list(source.glob("*_Dense")):
        from sentence_transformers import SentenceTransformer

        whole = SentenceTransformer(str(source), device="cpu", trust_remote_code=False).float()
        return Graph(whole, inputs, ["last_hidden_state", "sentence_embedding"], whole=True).eval()  # type: ignore[no-any-return]
    architecture = (config.architectures or [""])[0]
    loader, output = transformers.AutoModel, "last_hidden_state"
    for head in "SequenceClassification", "ImageClassification", "TokenClassification":
        if f"For{head}" in architecture:
            loader, output = getattr(transformers, f"AutoModelFor{head}"), "logits"
    model, report = loader.from_pretrained(
        source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(
        key for key in report["missing_keys"] if "pooler" not in key or output == "logits"
    ):
        sys.exit(f"The model's files lack weights that it needs, such as {missing[0]}.")
    if hasattr(model.config, "use_cache"):
        model.config.use_cache = False
    return Graph(model, inputs, [output], whole=False).eval()  # type: ignore[no-any-return]


def text_feeds(source: Path, target: Path) -> list[Feed]:
    """Returns batches of several shapes, and writes tokenizer.json where the hub has none."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if not (source / "tokenizer.json").exists():
        tokenizer.backend_tokenizer.save(str(target / "tokenizer.json"))
    options = {"padding": True, "truncation": True, "max_length": 64, "return_tensors": "pt"}
    batches = (TEXTS[:2],), (TEXTS,), (TEXTS[-1:],), (TEXTS[:3], TEXTS[2:])
    return [dict(tokenizer(*batch, **options)) for batch in batches]


def picture_feeds(source: Path) -> list[Feed]:
    """Returns batches of smooth made-up pictures, of the size that the model is served at."""
    from PIL import Image

    processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    noise = np.random.default_rng(0).integers(0, 256, (6, 6, 8, 3), dtype=np.uint8)
    pictures = [Image.fromarray(pixels).resize((320, 240)) for pixels in noise]
    batches = pictures[:2], pictures[2:5], pictures[5:]
    return [
        {"pixel_values": processor(batch, return_tensors="pt").pixel_values} for batch in batches
    ]


def export(graph: Graph, feed: Feed, path: Path) -> None:
    shape = {0: "batch"} if "pixel_values" in feed else {0: "batch", 1: "sequence"}
    program = torch.onnx.export(
        graph,
        (tuple(feed.values()),),
        input_names=graph.inputs,
        output_names=graph.outputs,
        dynamic_shapes=((shape,) * len(feed),),
        opset_version=OPSET,
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold stack traces, with the paths of this machine.
    program.save(path)  # Weights go into a file of their own if one file cannot hold them.


def check(graph: Graph, feeds: list[Feed], path: Path) -> float:
    """Returns the largest difference from the original, and ends the program if it is too large."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    worst = 0.0
    for feed in feeds:
        with torch.no_grad():
            expected = graph(tuple(feed.values()))
        got = session.run(graph.outputs, {name: value.numpy() for name, value in feed.items()})
        for name, original, exported in zip(graph.outputs, expected, got, strict=True):
            want = original.numpy()
            if want.shape != exported.shape:
                sys.exit(f"The export's {name} has shape {exported.shape}; expected {want.shape}.")
            difference = float(np.abs(want - exported).max())
            bound = TOLERANCE * max(1.0, float(np.abs(want).max()))
            if not difference <= bound:
                sys.exit(
                    f"The export's {name} differs from the original's by {difference:.1e}; "
                    f"expected at most {bound:.1e}."
                )
            worst = max(worst, difference)
    return worst


def main(source: Path, target: Path) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if "auto_map" in (stated := json.loads((source / "config.json").read_text("utf-8-sig"))) and (
        stated.get("model_type") not in transformers.CONFIG_MAPPING
    ):
        sys.exit("The model needs code from the hub, which pull does not run.")
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    pictures = (source / "preprocessor_config.json").exists()
    feeds = picture_feeds(source) if pictures else text_feeds(source, target)
    graph = load(source, config, list(feeds[0]))
    print("Exporting to ONNX.")
    export(graph, feeds[0], target / "model.onnx")
    print("Checking the export against the original.")
    worst = check(graph, feeds, target / "model.onnx")
    print(f"The largest difference in {len(feeds)} batches is {worst:.1e}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
