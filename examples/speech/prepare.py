"""Downloads the weights of both models into the repository."""

from pathlib import Path

from transformers import AutoModelForQuestionAnswering, AutoModelForSpeechSeq2Seq, AutoProcessor

MODELS = Path(__file__).parent / "models"
SOURCES = {
    "audio": ("openai/whisper-tiny", AutoModelForSpeechSeq2Seq),
    "nlp-qa": ("distilbert/distilbert-base-cased-distilled-squad", AutoModelForQuestionAnswering),
}

for model, (source, architecture) in SOURCES.items():
    for part in architecture, AutoProcessor:
        part.from_pretrained(source).save_pretrained(MODELS / model / "weights")
