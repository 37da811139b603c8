"""GGUF files with random weights, of any Llama-like shape or of Qwen3-MoE's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# A block's scale, such that weights are about 0.01.
BLOCK_SCALES = {"Q4_0": 0.002, "IQ4_NL": 0.00015}
# By its bit, the sign of a block's scale; without it, all weights would lean one way and all tokens be alike.
SIGN_BIT = 0x80


@dataclass
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    mlp: int  # of one expert, if there are any
    vocabulary: int
    is_tied: bool
    experts: int
    top_k: int

    @staticmethod
    def of(config: dict[str, Any]) -> "Shape":
        keys = ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"]
        layers, width, heads, kv_heads = (config[key] for key in keys)
        mlp = config.get("moe_intermediate_size", config["intermediate_size"])
        return Shape(
            layers,
            width,
            heads,
            kv_heads,
            head_size=config.get("head_dim", width // heads),
            mlp=mlp // 2 if config["model_type"] == "molmo" else mlp,  # Molmo counts the gate too
            vocabulary=config["vocab_size"],
            is_tied=config["tie_word_embeddings"],
            experts=config.get("num_experts", 0),
            top_k=config.get("num_experts_per_tok", 0),
        )


def random_matrix(size: tuple[int, ...], kind: str, seed: int, spread: float = 0.01) -> Any:
    """As bytes. The last axis is the inputs."""
    dice = np.random.default_rng(seed)
    if kind not in BLOCK_SCALES:
        values = spread * dice.standard_normal(size, np.float32)
        return gguf.quantize(values, gguf.GGMLQuantizationType[kind]).view(np.uint8)
    blocks = np.frombuffer(dice.bytes(int(np.prod(size)) // 32 * 18), np.uint8).reshape(-1, 18).copy()
    signs = blocks[:, 1] & SIGN_BIT
    blocks[:, :2] = np.array([BLOCK_SCALES[kind]], np.float16).view(np.uint8)
    blocks[:, 1] |= signs
    return blocks.reshape(*size[:-1], -1)


def layer_matrices(shape: Shape) -> dict[str, tuple[int, ...]]:
    width, queries, keys = shape.width, shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "output": (width, queries)}
    mlp = {"gate": (shape.mlp, width), "up": (shape.mlp, width), "down": (width, shape.mlp)}
    sizes: dict[str, tuple[int, ...]] = {f"attn_{name}": size for name, size in attention.items()}
    if shape.experts:
        return sizes | {f"ffn_{name}_exps": (shape.experts, *size) for name, size in mlp.items()}
    return sizes | {f"ffn_{name}": size for name, size in mlp.items()}


def add_settings(writer: Any, shape: Shape) -> None:
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.top_k)
        writer.add_expert_feed_forward_length(shape.mlp)


def write_gguf(file: Path, shape: Shape, kind: str) -> None:
    """As with bitsandbytes, the embedding and the head keep 16 bits. Routers are F32, as is usual."""
    writer = gguf.GGUFWriter(file, "qwen3moe" if shape.experts else "llama")
    add_settings(writer, shape)

    def add_matrix(name: str, size: tuple[int, ...], its_kind: str, spread: float = 0.01) -> None:
        matrix = random_matrix(size, its_kind, len(writer.tensors[0]), spread)
        writer.add_tensor(f"{name}.weight", matrix, raw_dtype=gguf.GGMLQuantizationType[its_kind])

    norms = {"attn": shape.width, "ffn": shape.width}
    if shape.experts:
        norms |= {"attn_q": shape.head_size, "attn_k": shape.head_size}
    for layer in range(shape.layers):
        for name, size in layer_matrices(shape).items():
            add_matrix(f"blk.{layer}.{name}", size, kind)
        if shape.experts:
            add_matrix(f"blk.{layer}.ffn_gate_inp", (shape.experts, shape.width), "F32")
        for name, width in norms.items():
            writer.add_tensor(f"blk.{layer}.{name}_norm.weight", np.ones(width, np.float32))
    plain = "F16" if kind in BLOCK_SCALES else kind
    for name in ["token_embd"] if shape.is_tied else ["token_embd", "output"]:
        add_matrix(name, (shape.vocabulary, shape.width), plain, spread=1 if shape.experts else 0.01)
    writer.add_tensor("output_norm.weight", np.ones(shape.width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
