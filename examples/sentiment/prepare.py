"""Downloads a sentiment classifier and exports it to ONNX, with BERT's three inputs."""

from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

SOURCE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS = Path(__file__).parent / "models"
MODEL = MODELS / "transformer_onnx_model"


class Classifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForSequenceClassification.from_pretrained(SOURCE)

    def forward(
        self, input_ids: torch.Tensor, token_type_ids: torch.Tensor, attention_mask: torch.Tensor
    ) -> torch.Tensor:
        # DistilBERT has no token types. The input is there for clients written for BERT.
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


tokenizer = AutoTokenizer.from_pretrained(SOURCE)
tokenizer.backend_tokenizer.save(str(MODELS / "tokenizer" / "1" / "tokenizer.json"))

classifier = Classifier().eval()
labels = classifier.model.config.id2label
(MODEL / "1").mkdir(exist_ok=True)
(MODELS / "sentiment" / "labels.txt").write_text("".join(f"{labels[i]}\n" for i in sorted(labels)))
torch.onnx.export(
    classifier,
    tuple(torch.ones(2, 8, dtype=torch.int64) for _ in range(3)),
    MODEL / "1" / "model.onnx",
    output_names=["output"],
    dynamic_shapes=[{0: "batch", 1: "tokens"}] * 3,
    external_data=False,
    verbose=False,
)
