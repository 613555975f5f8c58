"""Downloads a BERT token classifier and exports it to ONNX."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

MODELS = Path(__file__).parent / "models"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", nargs="?", default="dslim/bert-base-NER", help="a name or a folder")
source = parser.parse_args().source

tokenizer = AutoTokenizer.from_pretrained(source)
tokenizer.backend_tokenizer.save(str(MODELS / "tokenizer" / "1" / "tokenizer.json"))

model = AutoModelForTokenClassification.from_pretrained(source).eval()
labels = model.config.id2label
(MODELS / "spans" / "1" / "labels.txt").write_text(
    "".join(f"{labels[i]}\n" for i in sorted(labels)), encoding="utf-8"
)
(MODELS / "tagger" / "1").mkdir(exist_ok=True)
torch.onnx.export(
    model,
    tuple(torch.ones(2, 8, dtype=torch.int64) for _ in ("input_ids", "attention_mask")),
    MODELS / "tagger" / "1" / "model.onnx",
    output_names=["logits"],
    dynamic_shapes=[{0: "batch", 1: "tokens"}] * 2,
    external_data=False,
    verbose=False,
)
