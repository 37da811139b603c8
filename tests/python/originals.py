"""What `transformers` and `bitsandbytes` compute, for comparison."""

import copy

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit


def randomize(model):
    """transformers starts biases at 0 and norms at 1, which would hide their misuse."""
    for weight in model.parameters():
        spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3
        weight.data = spread * torch.randn_like(weight) + (0 if weight.ndim > 1 else weight.data)
    return model.eval()


def save(model, folder, dtype=torch.bfloat16):
    """Rounds the weights, but not the rotary tables, to what is stored."""
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(folder)
    for weight in model.parameters():
        weight.data = weight.data.float()


def dequantize(codes, state):
    """As one row: with AVX-512, bitsandbytes takes the wrong scales for rows that are not whole blocks."""
    flat = copy.copy(state)
    flat.shape = torch.Size([1, state.shape.numel()])
    return dequantize_4bit(codes, flat).reshape(state.shape)


def quantize_in_place(model, quant_type, *, nested=False, block_size=64):
    """Rounds the decoder's matrices to 4 bits, and returns the tensors that a checkpoint stores for them."""
    stored = {}
    for name, weight in model.named_parameters():
        if ".layers." not in name or weight.ndim != 2:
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
        return logprobs_of(copy.deepcopy(model).double(), token_ids, **inputs)
