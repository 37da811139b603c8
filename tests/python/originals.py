"""What `transformers` and `bitsandbytes` compute, for comparison."""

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
        weight.data = dequantize_4bit(codes, state).reshape(weight.shape)
    return stored


@torch.no_grad()
def logprobs_of(model, token_ids, **inputs):
    """Row i is the distribution of the token after token i."""
    return (
        model(torch.tensor([token_ids]), use_cache=False, **inputs).logits[0].double().log_softmax(-1).numpy()
    )
