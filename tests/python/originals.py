"""What `transformers` and `bitsandbytes` compute, for comparison."""

import copy
import re

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit

ROUTER = r"\.(gate|router|shared_expert_gate)\."


def spread_of(name, matrix):
    """Such that outputs are about as large as inputs. Experts are stacked along the first axis."""
    return (matrix.shape[-1] if ".experts." in name else matrix[0].numel()) ** -0.5


def randomize(model):
    """transformers starts biases at 0 and norms at 1, which would hide their misuse."""
    for name, weight in model.named_parameters():
        spread = spread_of(name, weight) if weight.ndim > 1 else 0.3
        weight.data = spread * torch.randn_like(weight) + (0 if weight.ndim > 1 else weight.data)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(std=0.2)
    return model.eval()


def save(model, folder, dtype=torch.bfloat16):
    """Rounds the weights, but not the rotary tables, to what is stored."""
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(folder)
    for weight in model.parameters():
        weight.data = weight.data.float()


class LinearExperts(torch.nn.ModuleList):
    """A module for each expert, as in transformers 4, which is what quantizers work on."""

    def __init__(self, stacked):
        super().__init__()
        for both, down in zip(stacked.gate_up_proj.data, stacked.down_proj.data, strict=True):
            expert = torch.nn.ModuleDict()
            for name, weight in zip(
                ("gate_proj", "up_proj", "down_proj"), (*both.chunk(2), down), strict=True
            ):
                expert[name] = torch.nn.Linear(*weight.shape[::-1], bias=False)
                expert[name].weight.data = weight.clone()
            self.append(expert)

    def forward(self, tokens, choices, weights):
        silu = torch.nn.functional.silu
        outputs = torch.stack(
            [it.down_proj(silu(it.gate_proj(tokens)) * it.up_proj(tokens)) for it in self], 1
        )
        return (outputs[torch.arange(len(tokens))[:, None], choices] * weights[..., None]).sum(1)


def with_linear_experts(model):
    for layer in model.model.layers:
        if hasattr(layer.mlp, "experts"):
            layer.mlp.experts = LinearExperts(layer.mlp.experts)
    return model


def dequantize(codes, state):
    """As one row: with AVX-512, bitsandbytes takes the wrong scales for rows that are not whole blocks."""
    flat = copy.copy(state)
    flat.shape = torch.Size([1, state.shape.numel()])
    return dequantize_4bit(codes, flat).reshape(state.shape)


def quantize_in_place(model, quant_type, *, nested=False, block_size=64):
    """Rounds the decoder's matrices to 4 bits, and returns the tensors that a checkpoint stores for them."""
    stored = {}
    for name, weight in model.named_parameters():
        if ".layers." not in name or weight.ndim != 2 or re.search(ROUTER, name):
            continue
        codes, state = quantize_4bit(
            weight.data, quant_type=quant_type, compress_statistics=nested, blocksize=block_size
        )
        stored[name] = codes.clone()
        stored |= {f"{name}.{key}": side.clone() for key, side in state.as_dict(packed=True).items()}
        weight.data = dequantize(codes, state)
    return stored


@torch.no_grad()
def logprobs_of(model, token_ids, **inputs):
    """Row i is the distribution of the token after token i."""
    return (
        model(torch.tensor([token_ids]), use_cache=False, **inputs).logits[0].double().log_softmax(-1).numpy()
    )


class Float64(torch.overrides.TorchFunctionMode):
    """Turns the models' own casts to float32 into casts to float64."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widen(value):
            return torch.float64 if value is torch.float32 else value

        function = torch.Tensor.double if function is torch.Tensor.float else function
        return function(*map(widen, args), **{name: widen(value) for name, value in (kwargs or {}).items()})


def exact_logprobs_of(model, token_ids, **inputs):
    """For models whose float32 rounding, which varies with the CPU, would use up most of a tolerance."""
    inputs = {name: value.double() if value.is_floating_point() else value for name, value in inputs.items()}
    with Float64():
        widened = copy.deepcopy(model).double()
        widened.set_experts_implementation("eager")  # the grouped one has no float64
        return logprobs_of(widened, token_ids, **inputs)
