"""What `transformers` and `bitsandbytes` compute, for comparison."""

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit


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
def logprobs_of(model, token_ids):
    """Row i is the distribution of the token after token i."""
    return model(torch.tensor([token_ids]), use_cache=False).logits[0].double().log_softmax(-1).numpy()
