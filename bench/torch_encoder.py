"""The matmuls and attention of Molmo-72B's vision encoder and projector, in PyTorch float32 alone."""

import torch
from torch.nn.functional import linear, scaled_dot_product_attention

WIDTH, HEADS, MLP, PATCHES, PATCH_VALUES = 1024, 16, 4096, 576, 588
USED_BLOCKS = 22  # of 23: the last one that is tapped
PROJECTOR, DECODER_WIDTH = 29568, 8192


def weights(outputs: int, inputs: int) -> torch.Tensor:
    return torch.randn(outputs, inputs) / inputs**0.5


def attend(*parts: torch.Tensor) -> torch.Tensor:
    by_head = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
    return scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)


class TorchEncoder:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self.embedding = weights(WIDTH, PATCH_VALUES)
        sizes = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (MLP, WIDTH), (WIDTH, MLP)]
        self.blocks = [[weights(*size) for size in sizes] for _ in range(USED_BLOCKS)]
        self.pooling = [weights(WIDTH, 2 * WIDTH), weights(2 * WIDTH, 2 * WIDTH), weights(WIDTH, WIDTH)]
        self.projector = [weights(2 * PROJECTOR, WIDTH), weights(DECODER_WIDTH, PROJECTOR)]

    def encode(self, crops: int, features: int) -> None:
        """Only `features` of the pooled ones are projected, as the others fall in the tiles' overlaps."""
        with torch.inference_mode():
            hidden = linear(torch.ones(crops, PATCHES + 1, PATCH_VALUES), self.embedding)
            for fused, output, up, down in self.blocks:
                hidden = linear(linear(linear(attend(*linear(hidden, fused).chunk(3, -1)), output), up), down)
            fours = hidden[:, 1:].repeat(1, 1, 2).reshape(-1, 4, 2 * WIDTH)
            query, key_value, output = self.pooling
            pooled = linear(
                attend(linear(fours[:, 0], query)[:, None], *linear(fours, key_value).chunk(2, -1)), output
            )
            up, down = self.projector
            linear(linear(pooled[:features, 0], up)[:, :PROJECTOR], down)
