"""llama.cpp through PyPI's llama-cpp-python, on random weights of any Llama-like shape."""

import ctypes
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np

# From /proc/cpuinfo's names to those of llama.cpp's system_info.
VECTOR_INSTRUCTIONS = {
    "avx": "AVX",
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "avx_vnni": "AVX_VNNI",
    "avx512f": "AVX512",
    "avx512_vnni": "AVX512_VNNI",
    "avx512_bf16": "AVX512_BF16",
    "amx_int8": "AMX_INT8",
    "asimd": "NEON",
    "asimddp": "DOTPROD",
    "i8mm": "MATMUL_INT8",
}
# A block's scale, such that weights are about 0.01.
BLOCK_SCALES = {"Q4_0": 0.002, "IQ4_NL": 0.00015}
MAX_STEP_TOKENS = 512  # its default


def require_native_build() -> str:
    """Returns what the peer says of itself. One that lacks this CPU's instructions is many times slower."""
    said: str = llama.llama_print_system_info().decode()
    flags = Path("/proc/cpuinfo").read_text().split()
    missing = [
        name
        for flag, name in VECTOR_INSTRUCTIONS.items()
        if flag in flags and not re.search(rf"\b{name} = 1", said)
    ]
    if missing:
        sys.exit(
            f"{llama.__file__}: was built without this CPU's {', '.join(missing)}; build it here with "
            "`pip install --force-reinstall --no-cache-dir --no-binary llama-cpp-python llama-cpp-python`"
        )
    return f"llama-cpp-python {llama.__version__}, {said}"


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


class Peer:
    """One model with llama.cpp's default settings, which repack weights for the CPU. It draws greedily."""

    def __init__(self, file: Path, threads: int, context_tokens: int, sequences: int = 1) -> None:
        llama._logger.set_verbose(False)
        llama.llama_backend_init()
        self.model = llama.llama_model_load_from_file(bytes(file), llama.llama_model_default_params())
        if not self.model:
            sys.exit(f"{file}: llama.cpp cannot load it")
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = context_tokens * sequences, sequences
        settings.n_threads = settings.n_threads_batch = threads
        self.context = llama.llama_init_from_model(self.model, settings)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        self.batch = llama.llama_batch_init(MAX_STEP_TOKENS, 0, 1)

    def close(self) -> None:
        llama.llama_batch_free(self.batch)
        llama.llama_free(self.context)
        llama.llama_model_free(self.model)

    def _step(self, rows: list[tuple[int, int, int]], sampled: int) -> list[int]:
        """Rows are sequence, position and token. Returns the tokens that follow the last `sampled`."""
        batch = self.batch
        batch.n_tokens = len(rows)
        for row, (sequence, position, token) in enumerate(rows):
            batch.seq_id[row][0], batch.pos[row], batch.token[row] = sequence, position, token
            batch.n_seq_id[row], batch.logits[row] = 1, row >= len(rows) - sampled
        if status := llama.llama_decode(self.context, batch):
            sys.exit(f"llama_decode failed with {status}")
        logits = np.ctypeslib.as_array(llama.llama_get_logits(self.context), (sampled, self.vocabulary))
        if not np.isfinite(logits[:, 0]).all():
            sys.exit("llama.cpp's logits are not finite")
        return [int(token) for token in logits.argmax(axis=1)]

    def _forget_from(self, position: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), -1, position, -1)

    def prefill(self, ids: list[int]) -> None:
        self._forget_from(0)
        rows = [(0, position, token) for position, token in enumerate(ids)]
        for first in range(0, len(rows), MAX_STEP_TOKENS):
            self._step(rows[first : first + MAX_STEP_TOKENS], 1)

    def decode(self, start: int, steps: int, sequences: int = 1) -> None:
        """After the first `start` tokens of what it holds."""
        self._forget_from(start)
        tokens = list(range(sequences))
        for position in range(start, start + steps):
            tokens = self._step(
                [(sequence, position, token) for sequence, token in enumerate(tokens)], sequences
            )

    def copy_cache_of(self, other: "Peer") -> None:
        size = llama.llama_state_seq_get_size(other.context, 0)
        state = (ctypes.c_uint8 * size)()
        llama.llama_state_seq_get_data(other.context, state, size, 0)
        if not llama.llama_state_seq_set_data(self.context, state, size, 0):
            sys.exit("llama.cpp cannot copy a cache")
