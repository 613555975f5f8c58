"""Downloads the weights of both models into the repository."""

from pathlib import Path

from huggingface_hub import snapshot_download

MODELS = Path(__file__).parent / "models"
SOURCES = {
    "audio": "openai/whisper-tiny",
    "nlp-qa": "distilbert/distilbert-base-cased-distilled-squad",
}

for model, source in SOURCES.items():
    files = ["*.json", "*.txt", "model.safetensors"]
    snapshot_download(source, local_dir=MODELS / model / "weights", allow_patterns=files)
