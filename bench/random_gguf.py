"""GGUF files with random weights of any Llama-like shape."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# A block's scale, such that weights are about 0.01.
BLOCK_SCALES = {"Q4_0": 0.002, "IQ4_NL": 0.00015}


@dataclass
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    mlp: int
    vocabulary: int
    is_tied: bool

    @staticmethod
    def of(config: dict[str, Any]) -> "Shape":
        keys = ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"]
        layers, width, heads, kv_heads = (config[key] for key in keys)
        mlp = config["intermediate_size"] // (
            2 if config["model_type"] == "molmo" else 1
        )  # Molmo counts the gate too
        return Shape(layers, width, heads, kv_heads, mlp, config["vocab_size"], config["tie_word_embeddings"])


def random_matrix(outputs: int, inputs: int, kind: str) -> Any:
    """As bytes. The speed of a product does not depend on its values."""
    dice = np.random.default_rng(outputs + inputs)
    if kind not in BLOCK_SCALES:
        values = 0.01 * dice.standard_normal((outputs, inputs), np.float32)
        return gguf.quantize(values, gguf.GGMLQuantizationType[kind]).view(np.uint8)
    blocks = np.frombuffer(dice.bytes(outputs * inputs // 32 * 18), np.uint8).reshape(-1, 18).copy()
    blocks[:, :2] = np.array([BLOCK_SCALES[kind]], np.float16).view(np.uint8)
    return blocks.reshape(outputs, -1)


def write_gguf(file: Path, shape: Shape, kind: str) -> None:
    """As with bitsandbytes, the embedding and the head keep 16 bits."""
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    width, keys = shape.width, shape.width // shape.heads * shape.kv_heads
    sizes = {
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
    }
    sizes |= {"ffn_gate": (shape.mlp, width), "ffn_up": (shape.mlp, width), "ffn_down": (width, shape.mlp)}
    for name, size in sizes.items():
        matrix = random_matrix(*size, kind)
        for layer in range(shape.layers):
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix, raw_dtype=gguf.GGMLQuantizationType[kind])
    plain = "F16" if kind in BLOCK_SCALES else kind
    for name in ["token_embd"] if shape.is_tied else ["token_embd", "output"]:
        writer.add_tensor(
            f"{name}.weight",
            random_matrix(shape.vocabulary, width, plain),
            raw_dtype=gguf.GGMLQuantizationType[plain],
        )
    for name in [
        "output",
        *(f"blk.{layer}.{part}" for layer in range(shape.layers) for part in ("attn", "ffn")),
    ]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
