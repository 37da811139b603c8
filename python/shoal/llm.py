"""A model that is loaded on the ranks of a job."""

from __future__ import annotations

import os
import random
import resource
import weakref
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from typing import Any

from .client import Client
from .errors import InputError, ShoalError
from .inputs import Conversation, Encoder, Prompt
from .outputs import RequestOutput, ResultReader
from .progress import Progress
from .ranks import Ranks
from .sampling_params import SamplingParams

LAUNCHER_SETTINGS = ("ranks", "hosts", "hostfile", "launcher", "launcher_options", "shoal")
QUEUED_REQUESTS = 16  # beyond those that run, so that no seat waits for Python


@dataclass
class Task:
    """One prompt or conversation, whose images are read only when its turn comes."""

    given: Prompt | Conversation
    keys: dict[str, Any]
    reader: ResultReader

    def line(self, encoder: Encoder) -> dict[str, Any]:
        if isinstance(self.given, (list, tuple)):
            return {**self.keys, **encoder.conversation(self.given)}
        if isinstance(self.given, (str, Mapping)):
            return {**self.keys, **encoder.prompt(self.given)}
        raise InputError(f"a prompt must be a text or a dict, not {type(self.given).__name__}")

    def run(self, client: Client) -> RequestOutput:
        encoder = Encoder()
        try:
            return self.reader.read(client.ask("/generate", self.line(encoder)))
        except InputError as error:
            raise InputError(f"{', '.join(encoder.files)}: {error}" if encoder.files else error) from None


class LLM:
    """Starts the ranks, on this machine or in the enclosing SLURM allocation, and loads the model.

    Other keywords are the flags of `shoal serve` or `shoal-run` with underscores, in Shoal's spelling or in
    vLLM's: `max_model_len=4096`, `quantize="nf4"`, `ranks=8`, `hosts="a:4,b:4"`.

    The ranks end with `close`, with a `with` block, with this object, and with Python.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        tensor_parallel_size: int | None = None,
        pipeline_parallel_size: int | None = None,
        data_parallel_size: int | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        launcher_settings = {name: settings.pop(name) for name in LAUNCHER_SETTINGS if name in settings}
        layout = {"tp": tensor_parallel_size, "pp": pipeline_parallel_size, "dp": data_parallel_size}
        self._seeds = None if seed is None else random.Random(seed)
        self._request_count = 0
        self._token_texts: dict[int, str | None] = {}
        self._ranks = Ranks(
            launcher_settings, {"model": os.fspath(model), "optimize": "throughput", **layout, **settings}
        )
        self._finalizer = weakref.finalize(self, self._ranks.close)
        try:
            self._ranks.wait_until_ready()
            seats: int = Client(self._ranks).ask("/v1/models")["data"][0]["max_num_seqs"]
        except BaseException:
            self.close()
            raise
        self._open_requests = min(seats + QUEUED_REQUESTS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)

    def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: bool = True,
        lora_request: str | None = None,
    ) -> list[RequestOutput]:
        """Continues each prompt as it is, without a chat template.

        A prompt is a text, or a dict with `prompt` or `prompt_token_ids`, and perhaps `multi_modal_data`.
        Without `sampling_params`, the checkpoint's own settings apply.
        """
        given = [prompts] if isinstance(prompts, (str, Mapping)) else list(prompts)
        if any(isinstance(prompt, (int, list, tuple)) for prompt in given):
            raise InputError('give token ids as {"prompt_token_ids": [...]}, and conversations to chat()')
        return self._run_all(self._tasks(given, sampling_params, {"lora": lora_request}), use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: bool = True,
        lora_request: str | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers a conversation in OpenAI's or transformers' form, or each of a list of them."""
        given: list[Any] = [messages] if isinstance(messages, str) else list(messages)
        if given and isinstance(given[0], Mapping):
            given = [given]
        if not all(isinstance(conversation, (list, tuple)) for conversation in given):
            raise InputError(
                'a conversation is a list of messages, such as [{"role": "user", "content": "Hi"}]'
            )
        keys = {
            "lora": lora_request,
            "tools": tools,
            "tool_choice": tool_choice,
            "chat_template_kwargs": chat_template_kwargs,
            "mm_processor_kwargs": mm_processor_kwargs,
        }
        return self._run_all(self._tasks(given, sampling_params, keys), use_tqdm)

    def stream(
        self, prompt: Prompt | Conversation, sampling_params: SamplingParams | None = None, **keys: Any
    ) -> Generator[RequestOutput, None, None]:
        """Like `generate` for one prompt, or `chat` for one conversation, but yields what each step adds.

        The last output is `finished`. It adds no text, and has the finish reasons, tool calls, points and
        log-probabilities. Leaving the loop cancels the request.
        """
        [task] = self._tasks([prompt], sampling_params, {"lora": keys.pop("lora_request", None), **keys})
        for event in Client(self._ranks).stream("/generate", task.line(Encoder())):
            if "usage" not in event:
                yield task.reader.read_step(event)
                continue
            whole = task.reader.read(event)
            yield replace(
                whole, outputs=[replace(it, text="", token_ids=[], reasoning=None) for it in whole.outputs]
            )

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> LLM:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _tasks(
        self,
        given: Sequence[Prompt | Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None,
        shared_keys: Mapping[str, Any],
    ) -> list[Task]:
        each = sampling_params if isinstance(sampling_params, Sequence) else [sampling_params] * len(given)
        if len(each) != len(given):
            raise InputError(f"there are {len(given)} prompts, but {len(each)} sampling_params")
        tasks = []
        for prompt, params in zip(given, each):
            keys = {"return_prompt_ids": True, **shared_keys, **(params.as_keys() if params else {})}
            # The ranks would deal seeds in order of arrival, which varies.
            if self._seeds:
                keys.setdefault("seed", self._seeds.getrandbits(62))
            text = (
                prompt.get("prompt")
                if isinstance(prompt, Mapping)
                else prompt
                if isinstance(prompt, str)
                else None
            )
            counts = (params.logprobs, params.prompt_logprobs) if params else (None, None)
            tasks.append(
                Task(prompt, keys, ResultReader(str(self._request_count), text, *counts, self._decode))
            )
            self._request_count += 1
        return tasks

    def _decode(self, token: int) -> str | None:
        if token not in self._token_texts:
            try:
                self._token_texts[token] = Client(self._ranks).ask("/detokenize", {"tokens": [token]})[
                    "prompt"
                ]
            except InputError:  # the model has no tokenizer
                self._token_texts[token] = None
        return self._token_texts[token]

    def _run_all(self, tasks: list[Task], shows_progress: bool) -> list[RequestOutput]:
        """One prompt that fails must not cost the others' results, so they run before it raises."""
        client = Client(self._ranks)
        outputs: dict[int, RequestOutput] = {}
        errors: dict[int, ShoalError] = {}
        progress = Progress(len(tasks), shows_progress)
        futures = {}
        with ThreadPoolExecutor(self._open_requests) as pool:
            try:
                for index, task in enumerate(tasks):
                    futures[pool.submit(task.run, client)] = index
                for future in as_completed(futures):
                    try:
                        output = outputs[futures[future]] = future.result()
                        progress.add(sum(len(sample.token_ids) for sample in output.outputs))
                    except ShoalError as error:
                        errors[futures[future]] = error
                        progress.add(0)
                        if not self._ranks.are_running():
                            break
            finally:
                for future in futures:
                    future.cancel()
                client.cancel()
                progress.finish()
        results = [outputs.get(index) for index in range(len(tasks))]
        if errors:
            raise summary_of(errors, results)
        return [output for output in results if output]


def summary_of(errors: Mapping[int, ShoalError], outputs: Sequence[RequestOutput | None]) -> ShoalError:
    first = min(errors)
    message = str(errors[first])
    if len(outputs) > 1:
        done = sum(output is not None for output in outputs)
        message = (
            f"prompt {first}: {message}; {done} of {len(outputs)} have results, in this error's `outputs`"
        )
    error = type(errors[first])(message)
    error.outputs = outputs
    return error
