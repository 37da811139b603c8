"""Shoal from Python, with vLLM's names.

>>> llm = shoal.LLM("HuggingFaceTB/SmolLM2-135M-Instruct", tensor_parallel_size=2)
>>> llm.chat([{"role": "user", "content": "Name a colour."}])[0].outputs[0].text
"""

from .errors import InputError, JobError, ShoalError
from .llm import LLM
from .outputs import CompletionOutput, Logprob, RequestOutput
from .results import load_results
from .sampling_params import SamplingParams, StructuredOutputsParams

__all__ = [
    "LLM",
    "CompletionOutput",
    "InputError",
    "JobError",
    "Logprob",
    "RequestOutput",
    "SamplingParams",
    "ShoalError",
    "StructuredOutputsParams",
    "load_results",
]
