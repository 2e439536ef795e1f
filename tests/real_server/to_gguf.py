"""Converts SmolLM2 from bfloat16 safetensors to an 8-bit GGUF file: to_gguf.py DIR OUT.

conda-forge's llama.cpp ships without its converter, which would also need PyTorch.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Tensor = NDArray[np.float32]


def describe_model(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, template: str) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in control else kinds.NORMAL for t in tokens])
    writer.add_token_merges([" ".join(m) if isinstance(m, list) else m for m in merges])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """The file is the length of a JSON header, that header, and then the data."""
    content = path.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:data_start])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, not BF16")
        start, end = entry["data_offsets"]
        halves = np.frombuffer(content[data_start + start : data_start + end], "<u2")
        # A bfloat16 is the upper half of a float32.
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleave_rotary_pairs(weights: Tensor, heads: int) -> Tensor:
    """llama.cpp rotates neighbouring rows, where transformers pairs a head's two halves."""
    by_half = weights.reshape(heads, 2, -1, weights.shape[1])
    return by_half.swapaxes(1, 2).reshape(weights.shape)


def convert(source: Path, target: Path) -> None:
    def load(name: str) -> Any:
        return json.loads((source / f"{name}.json").read_text(encoding="utf-8"))

    config = load("config")
    writer = gguf.GGUFWriter(target, "llama")
    describe_model(writer, config)
    describe_tokenizer(writer, load("tokenizer"), load("tokenizer_config")["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in read_tensors(source / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):
            weights = interleave_rotary_pairs(weights, heads)
        kinds = gguf.GGMLQuantizationType
        kind = kinds.Q8_0 if weights.ndim == 2 else kinds.F32
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            sys.exit(f"llama.cpp has no name for {name}")
        writer.add_tensor(gguf_name, gguf.quants.quantize(weights, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
