"""Builds a language model for onnxruntime-genai, and checks it against the original.

The arguments are the folder of the original, the folder for the export, and the precision.
"""

import contextlib
import logging
import sys
import tempfile
import warnings
from pathlib import Path

print("Loading PyTorch.")

import numpy as np  # noqa: E402
import onnxruntime_genai as og  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

# The builder imports its own modules as if it were run as a script.
sys.path.append(str(Path(og.__file__).with_name("models")))
from onnxruntime_genai.models import builder  # noqa: E402

TEXTS = ["The capital of France is", "Größere Städte, 東京 and São Paulo: 42 km? " * 8]
# The scores of the next token must follow the original's this closely. Rounded weights move every
# score a little, and a wrong graph leaves almost no correlation.
LOWEST_CORRELATION = {"fp32": 0.9999, "int8": 0.95, "int4": 0.7}


def build(source: Path, target: Path, precision: str) -> None:
    # The graph is not named model.onnx, which would mark the folder as a plain ONNX model. Without
    # pruning, it would score the whole vocabulary for every token of a prompt.
    options = ["filename=decoder.onnx", "prune_lm_head=true", "hf_token=false", "hf_remote=false"]
    with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stdout(sys.stderr):
        arguments = None, str(source), str(target), precision, "cpu", cache
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))


def correlation(source: Path, target: Path) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    prompts = [tokenizer(text).input_ids for text in TEXTS]
    original = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, trust_remote_code=False
    )
    with torch.no_grad():
        expected = [original(torch.tensor([ids])).logits[0, -1].numpy() for ids in prompts]
    del original
    model, found = og.Model(str(target)), []
    for ids, scores in zip(prompts, expected, strict=True):
        parameters = og.GeneratorParams(model)
        parameters.set_search_options(max_length=len(ids) + 1)
        generator = og.Generator(model, parameters)
        generator.append_tokens(ids)
        found.append(np.corrcoef(generator.get_logits().ravel(), scores)[0, 1])
    return float(np.min(found))


def main(source: Path, target: Path, precision: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(f"Building the model for onnxruntime-genai in {precision}.")
    try:
        build(source, target, precision)
    except NotImplementedError as error:
        sys.exit(f"onnxruntime-genai cannot build this model: {error}")
    print("Checking the export against the original.")
    found, lowest = correlation(source, target), LOWEST_CORRELATION[precision]
    outcome = f"The export's scores have a correlation of {found:.5f} with the original's"
    if not found >= lowest:
        sys.exit(f"{outcome}; expected at least {lowest}.")
    print(f"{outcome}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
