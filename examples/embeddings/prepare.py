"""Downloads MiniLM into a model repository. It writes no config: the server completes that."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

SOURCE = "Xenova/all-MiniLM-L6-v2"
MODEL = Path(__file__).parent / "models" / "minilm"

(MODEL / "1").mkdir(parents=True, exist_ok=True)
shutil.copyfile(hf_hub_download(SOURCE, "onnx/model.onnx"), MODEL / "1" / "model.onnx")
shutil.copyfile(hf_hub_download(SOURCE, "tokenizer.json"), MODEL / "tokenizer.json")
