"""Results in vLLM's shape."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Logprob:
    logprob: float
    rank: int | None
    """From 1, if the token is among the alternatives that were asked for."""
    decoded_token: str | None


@dataclass
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None = None
    logprobs: list[dict[int, Logprob]] | None = None
    finish_reason: str | None = None
    reasoning: str | None = None
    """The thinking of a chat, which `text` leaves out."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    """In OpenAI's form, so that they can go back into the messages."""
    points: list[list[float]] = field(default_factory=list)
    point_images: list[int] = field(default_factory=list)

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int] | None
    prompt_logprobs: list[dict[int, Logprob] | None] | None
    outputs: list[CompletionOutput]
    finished: bool


@dataclass
class ResultReader:
    """Turns Shoal's result line for one request into a RequestOutput."""

    request_id: str
    prompt: str | None
    top_count: int | None  # as the request's `logprobs`
    prompt_top_count: int | None
    decode: Callable[[int], str | None]

    def read(self, line: dict[str, Any]) -> RequestOutput:
        ids = line["prompt_token_ids"]
        scores: list[dict[int, Logprob] | None] | None = None
        if self.prompt_top_count is not None:
            scores = [None, *self._logprobs(ids[1:], line, "prompt_", self.prompt_top_count)]
        outputs = [
            self._completion(index, sample) for index, sample in enumerate(line.get("choices", [line]))
        ]
        return RequestOutput(self.request_id, self.prompt, ids, scores, outputs, finished=True)

    def read_step(self, event: dict[str, Any]) -> RequestOutput:
        news = CompletionOutput(
            event["index"], event["text"], event["token_ids"], reasoning=event.get("reasoning")
        )
        return RequestOutput(self.request_id, self.prompt, None, None, [news], finished=False)

    def _completion(self, index: int, sample: dict[str, Any]) -> CompletionOutput:
        same_keys = (
            "text",
            "token_ids",
            "finish_reason",
            "reasoning",
            "tool_calls",
            "points",
            "point_images",
        )
        output = CompletionOutput(index, **{key: sample[key] for key in same_keys if key in sample})
        if self.top_count is not None:
            output.cumulative_logprob = sum(sample["logprobs"])
            output.logprobs = self._logprobs(output.token_ids, sample, "", self.top_count)
        return output

    def _logprobs(
        self, ids: list[int], line: dict[str, Any], prefix: str, count: int
    ) -> list[dict[int, Logprob]]:
        """At each position the token itself comes first."""
        positions = []
        for position, token in enumerate(ids):
            entries = {token: Logprob(line[prefix + "logprobs"][position], None, self.decode(token))}
            best = line[prefix + "top_logprobs"][position][:count] if count else []
            for rank, (rival, logprob) in enumerate(best, 1):
                entries[rival] = Logprob(logprob, rank, self.decode(rival))
            positions.append(entries)
        return positions
