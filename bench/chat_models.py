"""Prepares the language model of the chat rows: for Nerite with pull, and as GGUF for llama.cpp."""

import json
import subprocess
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It lets NumPy read the original's bfloat16.
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from bench.plan import CACHE

ORIGINAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "smollm"


def repository(precision: str, nerite: str) -> Path:
    folder = CACHE / f"chat-{precision}"
    if not (folder / MODEL).exists():
        flags = [f"--model-repository={folder}", f"--name={MODEL}", f"--precision={precision}"]
        subprocess.run([nerite, "pull", ORIGINAL, *flags], check=True, stdout=subprocess.DEVNULL)
    return folder


def describe(writer: gguf.GGUFWriter, folder: Path) -> None:
    config, tokenizer, settings = (
        json.loads((folder / f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary, special = tokenizer["model"]["vocab"], {t["id"] for t in tokenizer["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds[i in special] for i in range(len(vocabulary))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def gguf_file(precision: str, nerite: str) -> Path:
    """Returns the same weights in F32, or for int8 in Q8_0, which also has blocks of 32."""
    path = CACHE / f"chat-{precision}.gguf"
    if path.exists():
        return path
    folder = repository(precision, nerite) / MODEL / "1"
    config = json.loads((folder / "config.json").read_bytes())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path.with_suffix(".part"), "llama")
    describe(writer, folder)
    for name, original in load_file(hf_hub_download(ORIGINAL, "model.safetensors")).items():
        weights, kind = original.astype(np.float32), gguf.GGMLQuantizationType.F32
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring values of a head, where transformers pairs its halves.
            halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        if precision == "int8" and weights.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q8_0
        renamed = str(names.get_name(name, try_suffixes=(".weight",)))
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)
