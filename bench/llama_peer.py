"""llama.cpp and its fork ik_llama.cpp, through their packages on PyPI.

Their libraries have the same names and symbols, so a process may use only one: see peer_process.py.
"""

import ctypes
import importlib
import importlib.metadata
import re
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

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
MAX_STEP_TOKENS = 512  # the default of both


class Peer(ABC):
    """An engine with its default settings and one model, whose weights it repacks. It draws greedily."""

    name: str
    package: str
    unreported: tuple[str, ...] = ()  # instructions that its system_info never names

    def __init__(self, api: Any) -> None:
        self.api = api

    @abstractmethod
    def _load_model(self, file: Path) -> Any: ...

    @abstractmethod
    def _forget_from(self, position: int) -> None: ...

    @abstractmethod
    def save_cache(self) -> bytes:
        """Of the first sequence."""

    @abstractmethod
    def _restore_cache(self, state: Any) -> int: ...

    def _context_settings(self, sequences: int) -> Any:
        return self.api.llama_context_default_params()

    def require_native_build(self) -> str:
        """Returns what it says of itself. One that lacks this CPU's instructions is many times slower."""
        said: str = self.api.llama_print_system_info().decode()
        flags = Path("/proc/cpuinfo").read_text().split()
        missing = [
            name
            for flag, name in VECTOR_INSTRUCTIONS.items()
            if flag in flags and name not in self.unreported and not re.search(rf"\b{name} = 1", said)
        ]
        if missing:
            sys.exit(
                f"{self.api.__file__}: was built without this CPU's {', '.join(missing)}; build it here with "
                f"`pip install --force-reinstall --no-cache-dir --no-binary {self.package} {self.package}`"
            )
        return f"{self.package} {importlib.metadata.version(self.package)}, {said}"

    def load(self, file: Path, threads: int, context_tokens: int, sequences: int) -> None:
        """The model stays until the process ends."""
        self.api.llama_backend_init()
        model = self._load_model(file)
        if not model:
            sys.exit(f"{file}: {self.name} cannot load it")
        settings = self._context_settings(sequences)
        settings.n_ctx, settings.n_seq_max = context_tokens * sequences, sequences
        settings.n_threads = settings.n_threads_batch = threads
        self.context = self.api.llama_init_from_model(model, settings)
        if not self.context:
            sys.exit(f"{file}: {self.name} cannot make a context for {sequences} sequences")
        self.vocabulary = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(model))
        self.batch = self.api.llama_batch_init(MAX_STEP_TOKENS, 0, 1)

    def _step(self, rows: list[tuple[int, int, int]], sampled: int) -> list[int]:
        """Rows are sequence, position and token. Returns the tokens that follow the last `sampled`."""
        batch = self.batch
        batch.n_tokens = len(rows)
        for row, (sequence, position, token) in enumerate(rows):
            batch.seq_id[row][0], batch.pos[row], batch.token[row] = sequence, position, token
            batch.n_seq_id[row], batch.logits[row] = 1, row >= len(rows) - sampled
        if status := self.api.llama_decode(self.context, batch):
            sys.exit(f"{self.name}: llama_decode failed with {status}")
        logits = np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (sampled, self.vocabulary))
        if not np.isfinite(logits[:, 0]).all():
            sys.exit(f"{self.name}'s logits are not finite")
        return [int(token) for token in logits.argmax(axis=1)]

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

    def restore_cache(self, state: bytes) -> None:
        if not self._restore_cache((ctypes.c_uint8 * len(state)).from_buffer_copy(state)):
            sys.exit(f"{self.name} cannot restore a cache")


class LlamaCpp(Peer):
    name, package = "llama.cpp", "llama-cpp-python"

    def __init__(self) -> None:
        super().__init__(importlib.import_module("llama_cpp"))
        self.api._logger.set_verbose(False)

    def _load_model(self, file: Path) -> Any:
        return self.api.llama_model_load_from_file(bytes(file), self.api.llama_model_default_params())

    def _forget_from(self, position: int) -> None:
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), -1, position, -1)

    def save_cache(self) -> bytes:
        state = (ctypes.c_uint8 * self.api.llama_state_seq_get_size(self.context, 0))()
        self.api.llama_state_seq_get_data(self.context, state, len(state), 0)
        return bytes(state)

    def _restore_cache(self, state: Any) -> int:
        return int(self.api.llama_state_seq_set_data(self.context, state, len(state), 0))


class IkLlamaCpp(Peer):
    """All sequences share one pool of KV cache."""

    name, package = "ik_llama.cpp", "ik-llama-cpp-python"
    unreported = ("AMX_INT8", "DOTPROD")

    def __init__(self) -> None:
        super().__init__(importlib.import_module("ik_llama_cpp._ctypes_api"))
        pointer, size, integer = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int32
        logger = ctypes.CFUNCTYPE(None, integer, ctypes.c_char_p, pointer)
        unbound: dict[str, tuple[Any, ...]] = {
            "llama_print_system_info": (ctypes.c_char_p,),
            "llama_log_set": (None, logger, pointer),
            "llama_get_logits": (ctypes.POINTER(ctypes.c_float), pointer),
            "llama_kv_cache_seq_rm": (ctypes.c_bool, pointer, integer, integer, integer),
            "llama_state_seq_get_size": (size, pointer, integer, integer),
            "llama_state_seq_get_data": (size, pointer, pointer, size, integer, integer),
            "llama_state_seq_set_data": (size, pointer, pointer, size, integer, integer),
        }
        for function, types in unbound.items():
            setattr(self.api, function, ctypes.CFUNCTYPE(*types)((function, self.api._lib)))
        self.log = bytearray()
        self.logger = logger(lambda _level, text, _data: self.log.extend(text))  # kept alive for the library
        self.api.llama_log_set(self.logger, None)

    def _load_model(self, file: Path) -> Any:
        settings = self.api.llama_model_default_params()
        settings.repack_tensors = True
        model = self.api.llama_model_load_from_file(bytes(file), settings)
        if not model:
            sys.stderr.write(self.log.decode(errors="replace"))
        # Most CPUs have no repacked form of 16-bit weights.
        elif re.search(rb"type +i?q4", self.log) and not re.search(rb"Repacked \d+ tensors", self.log):
            sys.exit(f"{file}: {self.name} repacked no tensors, so it would be far from its best")
        return model

    def _context_settings(self, sequences: int) -> Any:
        settings = super()._context_settings(sequences)
        # Its flash attention reads the mask as one sequence's: with several it drops keys, or aborts.
        settings.flash_attn = sequences == 1
        return settings

    def _forget_from(self, position: int) -> None:
        self.api.llama_kv_cache_seq_rm(self.context, -1, position, -1)

    def save_cache(self) -> bytes:
        state = (ctypes.c_uint8 * self.api.llama_state_seq_get_size(self.context, 0, 0))()
        self.api.llama_state_seq_get_data(self.context, state, len(state), 0, 0)
        return bytes(state)

    def _restore_cache(self, state: Any) -> int:
        return int(self.api.llama_state_seq_set_data(self.context, state, len(state), 0, 0))


PEERS: list[type[Peer]] = [LlamaCpp, IkLlamaCpp]
