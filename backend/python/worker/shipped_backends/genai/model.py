"""The genai backend: language models, run by onnxruntime-genai.

It has the inputs and outputs of Triton's vLLM backend. Each conversation is a coroutine that
yields after every token, so all of them advance in turn. They run on the worker's event loop,
where a send does not wait for a slow reader.
"""

import asyncio
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The libraries read this as they load.

import genai_sampling
import numpy as np
import onnxruntime_genai as og
import triton_python_backend_utils as pb_utils
from genai_sampling import Refusal
from genai_text import AnswerText, load_tokenizer
from nerite_backend import FrameworkModel

# A prompt is read in parts of this many tokens. That bounds the memory of one step, and how long
# it holds up the other conversations.
PROMPT_PART = 128
SHORT_ANSWER = 1024
DEFAULT_CONTEXT, DEFAULT_CONVERSATIONS = 8192, 8
FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
OPTIONAL_INPUTS = {
    "stream": "BOOL",
    "sampling_parameters": "STRING",
    "exclude_input_in_output": "BOOL",
    "add_special_tokens": "BOOL",
    # The outputs that these ask for are always sent.
    "return_finish_reason": "BOOL",
    "return_num_input_tokens": "BOOL",
    "return_num_output_tokens": "BOOL",
}
OUTPUTS = {
    "text_output": ("STRING", object),
    "finish_reason": ("STRING", object),
    "num_input_tokens": ("UINT32", np.uint32),
    "num_output_tokens": ("UINT32", np.uint32),
}


class Conversation:
    """One request. Creating it raises Refusal if it cannot be answered."""

    def __init__(self, model: "TritonPythonModel", request: pb_utils.InferenceRequest) -> None:
        inputs = {tensor.name(): tensor.as_numpy().item() for tensor in request.inputs()}
        given = genai_sampling.parse(inputs.get("sampling_parameters") or request.parameters())
        try:
            prompt = inputs["text_input"].decode()
        except UnicodeDecodeError as error:
            raise Refusal(f"'text_input' is not UTF-8: {error}") from None
        self.model = model
        self.sender = request.get_response_sender()
        self.stream = inputs.get("stream", False)
        self.echo = "" if inputs.get("exclude_input_in_output", self.stream) else prompt
        self.prompt = model.encode(prompt, inputs.get("add_special_tokens", True))
        self.limit = min(given.get("max_tokens", model.context), model.context - len(self.prompt))
        self.text = AnswerText(model.tokenizer, given.get("stop", []))
        self.options = genai_sampling.search_options(
            given, len(self.prompt), len(self.prompt) + self.limit, model.words
        )
        # The library's fastest cache takes the memory for the longest answer at once. Where most
        # of that would probably go unused, the cache grows with the answer instead.
        if self.limit > len(self.prompt) + SHORT_ANSWER and model.gpu is None:
            self.options["past_present_share_buffer"] = False

    def steps(self) -> Iterator[None]:
        """Answers the request. It yields after each run of the network but the last."""
        parameters = og.GeneratorParams(self.model.network)
        parameters.set_search_options(**self.options)
        generator = og.Generator(self.model.network, parameters)
        for start in range(0, len(self.prompt), PROMPT_PART):
            if start:
                yield
            generator.append_tokens(self.prompt[start : start + PROMPT_PART])
        unsent, sent = self.echo, 0
        for count in range(1, self.limit + 1):
            generator.generate_next_token()
            token = int(generator.get_next_tokens()[0])
            if token not in self.model.end_tokens:
                unsent += self.text.add(token)
            if self.text.stopped or count == self.limit or generator.is_done():
                break
            if self.stream:
                self.send(unsent, count - sent)
                unsent, sent = "", count
            yield
        unsent += self.text.finish()
        ended = self.text.stopped or token in self.model.end_tokens
        self.send(unsent, count - sent, "stop" if ended else "length")

    def send(self, text: str, tokens: int, finish_reason: str = "") -> None:
        values = text.encode(), finish_reason.encode(), len(self.prompt), tokens
        tensors = [
            pb_utils.Tensor(name, np.array([value], kind))
            for (name, (_, kind)), value in zip(OUTPUTS.items(), values, strict=True)
        ]
        self.sender.send(pb_utils.InferenceResponse(tensors), FINAL if finish_reason else 0)


def fail(sender: pb_utils.InferenceResponseSender, message: str, code: int) -> None:
    sender.send(pb_utils.InferenceResponse(error=pb_utils.TritonError(message, code)), FINAL)


class TritonPythonModel(FrameworkModel):
    @staticmethod
    def auto_complete_config(config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config.set_max_batch_size(0)
        config.set_model_transaction_policy({"decoupled": True})
        config.add_input({"name": "text_input", "data_type": "TYPE_STRING", "dims": [1]})
        for name, kind in OPTIONAL_INPUTS.items():
            config.add_input(
                {"name": name, "data_type": f"TYPE_{kind}", "dims": [1], "optional": True}
            )
        for name, (kind, _) in OUTPUTS.items():
            config.add_output({"name": name, "data_type": f"TYPE_{kind}", "dims": [1]})
        return config

    async def initialize(self, args: dict[str, str]) -> None:  # type: ignore[override]
        self.loop = asyncio.get_running_loop()
        super().initialize(args)

    def load(self) -> None:
        folder = Path(self.config.path).parent
        described = json.loads((folder / "genai_config.json").read_bytes())["model"]
        self.words: int = described["vocab_size"]
        self.end_tokens = set(np.ravel(described["eos_token_id"]).tolist())
        longest = described["context_length"]
        self.context = self.count("context_length", min(longest, DEFAULT_CONTEXT), 2, longest)
        self.places = threading.Semaphore(self.count("max_conversations", DEFAULT_CONVERSATIONS, 1))
        self.tokenizer = load_tokenizer(folder / "tokenizer.json")
        self.longest_token = max(map(len, self.tokenizer.get_vocab()))

        settings = og.Config(str(folder))
        settings.clear_providers()
        self.gpu = self.choose_gpu("onnxruntime-genai", og.is_cuda_available())
        if self.gpu is not None:
            settings.append_provider("cuda")
            settings.set_provider_option("cuda", "device_id", str(self.gpu))
        if threads := self.count("intra_op_thread_count", 0, 0):
            session = {"session_options": {"intra_op_num_threads": threads}}
            settings.overlay(json.dumps({"model": {"decoder": session}}))
        self.network = og.Model(settings)

    def count(self, parameter: str, default: int, lowest: int, highest: int = 1024) -> int:
        value = self.config.parameter(parameter, default)
        if not lowest <= value <= highest:
            raise pb_utils.TritonModelException(
                f"the parameter {parameter} is {value}; expected {lowest} to {highest}"
            )
        return value

    def encode(self, prompt: str, add_special_tokens: bool) -> np.ndarray[Any, Any]:
        """Returns the tokens of a prompt that leaves room for an answer."""
        fewest = len(prompt) // self.longest_token
        size = f"at least {fewest}"
        if fewest < self.context:  # Tokenizing megabytes would take seconds.
            tokens = self.tokenizer.encode(prompt, add_special_tokens=add_special_tokens).ids
            if len(tokens) == 0:
                raise Refusal("the prompt is empty; expected at least one token")
            if len(tokens) < self.context:
                return np.array(tokens, np.int32)
            size = str(len(tokens))
        raise Refusal(
            f"this model's maximum context length is {self.context} tokens, for prompt and answer "
            f"together, but the prompt has {size} tokens; shorten it"
        )

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:  # type: ignore[override]
        for request in requests:
            try:
                conversation = Conversation(self, request)
            except Refusal as refusal:
                fail(request.get_response_sender(), str(refusal), pb_utils.TritonError.INVALID_ARG)
                continue
            # While this waits, later callers stay in the server's queue, under its limits.
            self.places.acquire()
            asyncio.run_coroutine_threadsafe(self.converse(conversation), self.loop)

    async def converse(self, conversation: Conversation) -> None:
        sender, steps = conversation.sender, conversation.steps()
        try:
            while not sender.is_cancelled():
                next(steps)
                await asyncio.sleep(0)
            fail(sender, "the request was cancelled", pb_utils.TritonError.CANCELLED)
        except StopIteration:
            pass
        except Exception as error:
            pb_utils.Logger.log_error(f"generation failed: {error}")
            fail(sender, f"generation failed: {error}", pb_utils.TritonError.INTERNAL)
        finally:
            del steps  # Frees the conversation's cache before another takes its place.
            self.places.release()
