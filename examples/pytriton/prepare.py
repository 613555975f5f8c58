"""Downloads MiniLM and its tokenizer into the repository."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

SOURCE = "Xenova/all-MiniLM-L6-v2"
MODELS = Path(__file__).parent / "models"

for name, target in ("onnx/model.onnx", "minilm"), ("tokenizer.json", "similarity"):
    (MODELS / target / "1").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(SOURCE, name), MODELS / target / "1" / Path(name).name)
