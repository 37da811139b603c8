"""Tiny mixtures of experts, as `transformers` builds them."""

import torch
import transformers
from harness import edit_json
from quantizers import rewrite_tensors

WHOLE, BY_WIDTH = "--enable-expert-parallel", "--no-enable-expert-parallel"
# No rank count from 2 to 4 divides the experts or their 5 blocks of width.
ROUTED = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 320}
LOCAL = {"num_local_experts": 7, "num_experts_per_tok": 2}
MULTIPLIERS = {
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.1,
    "logits_scaling": 1.5,
    "rms_norm_eps": 0.01,
}
GLM = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 72,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.7,
    "head_dim": 48,
    "attention_bias": True,
}
WINDOW = {"use_sliding_window": True, "sliding_window": 9}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "truncate": False}
# What each adds to the usual sizes.
MIXTURES = {
    "qwen3_moe": ROUTED | WINDOW | {"head_dim": 48, "norm_topk_prob": True, "mlp_only_layers": [1]},
    "qwen2_moe": ROUTED | WINDOW | {"shared_expert_intermediate_size": 200, "max_window_layers": 2},
    "mixtral": LOCAL | {"sliding_window": 20},
    "granitemoe": LOCAL | MULTIPLIERS | {"tie_word_embeddings": True},
    "glm4_moe": GLM | {"use_qk_norm": True},
    "gpt_oss": LOCAL | {"head_dim": 32, "sliding_window": 9, "swiglu_limit": 1.5, "rope_parameters": YARN},
}


def store_in_mxfp4(folder):
    """Gives a saved gpt-oss random MXFP4 experts, and returns the model that transformers reads from them."""

    def pack(tensors):
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            experts, inputs, outputs = tensors.pop(name).shape
            tensors[f"{name}_blocks"] = torch.randint(
                256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8
            )
            tensors[f"{name}_scales"] = torch.randint(
                120, 124, (experts, outputs, inputs // 32), dtype=torch.uint8
            )
        return tensors

    rewrite_tensors(folder, pack)
    left_alone = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    edit_json(
        folder / "config.json",
        quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": left_alone},
    )
    expanded = transformers.Mxfp4Config(dequantize=True)
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=expanded, attn_implementation="eager", experts_implementation="eager"
    ).float()
