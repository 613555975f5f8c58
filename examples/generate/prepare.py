"""Downloads distilgpt2 and exports one step of it, with its key-value cache, to ONNX."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

SOURCE = "distilbert/distilgpt2"
MODELS = Path(__file__).parent / "models"


class Step(torch.nn.Module):  # type: ignore[misc]
    """From new tokens and the cache of earlier ones to the next token's logits and a new cache."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(SOURCE, attn_implementation="eager")

    def forward(self, tokens: torch.Tensor, past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for index, layer in enumerate(past):
            cache.update(layer[:1], layer[1:], index)
        logits = self.model(tokens[None], past_key_values=cache, logits_to_keep=1).logits
        return logits[0, 0], torch.stack([torch.cat([c.keys, c.values]) for c in cache.layers])


tokenizer = AutoTokenizer.from_pretrained(SOURCE)
tokenizer.backend_tokenizer.save(str(MODELS / "generate" / "1" / "tokenizer.json"))

(MODELS / "distilgpt2" / "1").mkdir(exist_ok=True)
torch.onnx.export(
    Step().eval(),
    (torch.ones(3, dtype=torch.int64), torch.zeros(6, 2, 12, 5, 64)),
    MODELS / "distilgpt2" / "1" / "model.onnx",
    output_names=["logits", "present"],
    dynamic_shapes=[{0: "new"}, {3: "seen"}],
    external_data=False,
    verbose=False,
)
