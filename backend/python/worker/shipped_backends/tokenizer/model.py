"""The tokenizer backend: text to token ids, by Hugging Face's tokenizers."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from encoder import Encoder
from nerite_backend import Array, Config

INPUTS = "text", "text_pair"
OUTPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
CHOICES = {
    "padding": ("longest", "max_length"),
    "truncation": ("longest_first", "only_first", "only_second", "refuse"),
    "truncation_side": ("right", "left"),
}
DEFAULT_ROWS = 1024
# No more characters than this are read for each token that is kept, so that a text of many
# megabytes costs no more than a long one.
CHARACTERS_PER_TOKEN = 256
# This bounds the padded tokens of one request, since one long row widens all the others.
MOST_TOKENS = 1 << 23


class Refusal(Exception):
    """A fault of one request."""


@dataclass(frozen=True)
class Options:
    """The config's parameters. A request may give any of them for itself."""

    max_length: int
    add_special_tokens: bool = True
    padding: str = "longest"
    truncation: str = "longest_first"
    truncation_side: str = "right"

    def updated(self, parameters: dict[str, Any]) -> "Options":
        given = {key: parameters[key] for key in vars(self) if key in parameters}
        for key, value in given.items():
            kind = type(getattr(self, key))
            if type(value) is not kind or value not in CHOICES.get(key, (value,)):
                expected = " or ".join(CHOICES.get(key, (kind.__name__,)))
                raise Refusal(f"the parameter {key} is {value!r:.40}; expected {expected}")
        options = replace(self, **given)
        if not 0 <= options.max_length <= MOST_TOKENS:
            raise Refusal(f"max_length is {options.max_length}; expected 0 to {MOST_TOKENS}")
        if options.padding == "max_length" and not options.max_length:
            raise Refusal("padding is max_length, but there is none; give the parameter max_length")
        return options


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        written = model_config.as_dict()
        if not written.get("input"):
            model_config.set_max_batch_size(written.get("max_batch_size") or DEFAULT_ROWS)
            model_config.set_dynamic_batching()
            for name in INPUTS:
                text = {"name": name, "data_type": "TYPE_STRING", "dims": [1]}
                model_config.add_input(text | {"optional": name != "text"})
        if not written.get("output"):
            dims = [-1] if written.get("max_batch_size") else [-1, -1]
            for name in OUTPUTS:
                model_config.add_output({"name": name, "data_type": "TYPE_INT64", "dims": dims})
        return model_config

    def initialize(self, args: dict[str, str]) -> None:
        config = Config(json.loads(args["model_config"]))
        kinds = {each["name"]: each["data_type"] for each in config.fields["input"]}
        if "text" not in kinds or set(kinds) - set(INPUTS) or {*kinds.values()} != {"TYPE_STRING"}:
            raise pb_utils.TritonModelException(
                f"the config has the inputs {kinds}; the tokenizer backend takes text and, "
                "for pairs, text_pair, both as TYPE_STRING"
            )
        file = config.fields["default_model_filename"] or "tokenizer.json"
        self.encoder = Encoder(Path(pb_utils.get_model_dir(), file))
        defaults = Options(self.encoder.max_length)
        self.options = defaults.updated(
            {key: config.parameter(key, value) for key, value in asdict(defaults).items()}
        )
        self.dtypes = {
            each["name"]: pb_utils.triton_string_to_numpy(each["data_type"])
            for each in config.fields["output"]
        }
        self.flat = {
            name for name in self.dtypes if not config.batched and len(config.output_dims(name)) < 2
        }

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[Any]:
        responses = []
        for request in requests:
            try:
                responses.append(pb_utils.InferenceResponse(self.tokenize(request)))
            except Refusal as refusal:
                error = pb_utils.TritonError(str(refusal), pb_utils.TritonError.INVALID_ARG)
                responses.append(pb_utils.InferenceResponse(error=error))
        return responses

    def tokenize(self, request: pb_utils.InferenceRequest) -> list[pb_utils.Tensor]:
        options = self.options.updated(json.loads(request.parameters()))
        given = {tensor.name(): tensor.as_numpy().ravel() for tensor in request.inputs()}
        columns = [given[name] for name in INPUTS if name in given]
        if len({len(column) for column in columns}) > 1:
            raise Refusal("text and text_pair differ in size; expected one of each for a pair")
        encodings = [
            self.encode(row, parts, options) for row, parts in enumerate(zip(*columns, strict=True))
        ]
        width = max(map(len, encodings), default=0)
        if options.padding == "max_length":
            width = max(width, options.max_length)
        if width * len(encodings) > MOST_TOKENS:
            raise Refusal(f"the padded texts have over {MOST_TOKENS} tokens; send fewer at once")
        outputs = []
        for name in request.requested_output_names():
            fill = self.encoder.pad_id if name == "input_ids" else 0
            array: Array = np.full((len(encodings), width), fill, self.dtypes[name])
            for row, encoding in zip(array, encodings, strict=True):
                row[: len(encoding)] = getattr(encoding, OUTPUTS[name])
            outputs.append(pb_utils.Tensor(name, array.ravel() if name in self.flat else array))
        return outputs

    def encode(self, row: int, parts: tuple[bytes, ...], options: Options) -> Any:
        try:
            texts = [part.decode() for part in parts]
        except UnicodeDecodeError as error:
            raise Refusal(f"text {row}: it is not valid UTF-8 at byte {error.start}") from None
        length, side = options.max_length, options.truncation_side
        refuses = options.truncation == "refuse"
        most = CHARACTERS_PER_TOKEN * length or MOST_TOKENS
        clipped = any(len(text) > most for text in texts)
        if clipped and (refuses or not length):
            raise Refusal(f"text {row}: it is longer than the limit of {most} characters")
        texts = [text[:most] if side == "right" else text[-most:] for text in texts]
        # To tell whether a text is too long, it is enough to keep one token more than fits.
        kept = length + 1 if refuses and length else length
        strategy = "longest_first" if refuses else options.truncation
        try:
            encoding = self.encoder.encode(texts, options.add_special_tokens, kept, strategy, side)
        except Exception as error:  # Before version 1 the library raises no narrower class.
            raise Refusal(f"text {row}: it cannot be tokenized: {error}") from None
        if length and len(encoding) > length:
            raise Refusal(f"text {row}: it is longer than the limit of {length} tokens")
        return encoding
