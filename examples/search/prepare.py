"""Pulls a model that makes embeddings and one that reranks."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
NERITE = os.environ.get("NERITE") or HERE.parent.parent / "bin" / "nerite"

for model in "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2":
    subprocess.run([NERITE, "pull", model, f"--model-repository={HERE / 'models'}"], check=True)
