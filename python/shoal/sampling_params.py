"""How to generate. The names and the defaults are vLLM's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass
class StructuredOutputsParams:
    """Exactly one is set."""

    json: str | dict[str, Any] | type | None = None
    """A JSON schema, or a Pydantic model."""
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None

    def as_keys(self) -> dict[str, Any]:
        keys = {name: value for name, value in vars(self).items() if value is not None}
        if hasattr(self.json, "model_json_schema"):
            keys["json"] = keys["json"].model_json_schema()
        return keys


@dataclass
class SamplingParams:
    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16
    """With None, only the checkpoint and the context limit the output."""
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    skip_special_tokens: bool = True
    structured_outputs: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    bad_words: list[str] | None = None
    extra_args: dict[str, Any] | None = None
    """Further keys of a Shoal request, such as stop_repeats or max_pixels."""

    def as_keys(self) -> dict[str, Any]:
        keys = {name: value for name, value in vars(self).items() if value is not None}
        # One count of alternatives serves the prompt and the output.
        counts = {name: keys[name] for name in ("logprobs", "prompt_logprobs") if name in keys}
        if counts:
            keys.update(dict.fromkeys(counts, True), top_logprobs=max(counts.values()))
        if isinstance(self.structured_outputs, StructuredOutputsParams):
            keys["structured_outputs"] = self.structured_outputs.as_keys()
        keys.update(keys.pop("extra_args", {}))
        return keys
