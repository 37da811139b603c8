"""Quantized checkpoints as their makers' libraries pack them. Each function saves a float32 model, and
leaves it with the weights that the checkpoint stands for."""

import copy
import json
from types import SimpleNamespace

import torch
import transformers
from harness import edit_json
from safetensors.torch import load_file, save_file


def linears_of(model, left_alone=()):
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and ".layers." in name
        and not any(part in name for part in left_alone)
    }


def rewrite_tensors(folder, change, file="model.safetensors"):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / file).items()}
    save_file(
        {name: it.contiguous() for name, it in change(tensors).items()}, folder / file, {"format": "pt"}
    )


def save_with(model, folder, parts, settings):
    """`parts` are by module, and take the place of its weight."""
    model.save_pretrained(folder)
    added = {f"{module}.{name}": tensor for module, own in parts.items() for name, tensor in own.items()}
    replaced = {f"{module}.weight" for module in parts}
    rewrite_tensors(folder, lambda tensors: {k: v for k, v in tensors.items() if k not in replaced} | added)
    if settings:
        edit_json(folder / "config.json", quantization_config=settings)


def round_to_groups(weight, groups, bits, symmetric):
    """The rounded weight, and its scales and zero points as [output][group]."""
    top = 2**bits - 1
    members = [weight[:, groups == group] for group in range(groups.max() + 1)]
    low = torch.stack([member.amin(1) for member in members], 1).clamp(max=0)
    high = torch.stack([member.amax(1) for member in members], 1).clamp(min=0)
    if symmetric:
        high = torch.maximum(high, -low)
        low = -high
    scales = ((high - low) / top).clamp(min=1e-4).half().float()
    zeros = torch.full_like(scales, (top + 1) / 2) if symmetric else (-low / scales).round().clamp(0, top)
    codes = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, top)
    return (codes - zeros[:, groups]) * scales[:, groups], scales, zeros


def pack_with_gptqmodel(kind, name, linear, bits, group_size, sym, desc_act):
    inputs = linear.in_features
    groups = torch.arange(inputs, dtype=torch.int32) // (inputs if group_size == -1 else group_size)
    if desc_act:
        # Matrices with the same inputs have the same order in real checkpoints, but nothing requires that.
        seed = sum(part in name for part in ("v_proj", "experts.1.", "1.mlp.experts.3.up"))
        groups = groups[torch.randperm(inputs, generator=torch.Generator().manual_seed(seed))]
    linear.weight.data, scales, zeros = round_to_groups(linear.weight.data, groups, bits, sym)
    packed = kind(bits, group_size, sym, desc_act, inputs, linear.out_features)
    getattr(packed, "pack_original", packed.pack)(
        SimpleNamespace(weight=linear.weight, bias=None), scales, zeros, groups
    )
    return packed


def gptq(model, folder, bits=4, group_size=128, sym=True, desc_act=False, format="gptq", left_alone=()):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization.config import GPTQConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    config = GPTQConfig(bits=bits, group_size=group_size, sym=sym, desc_act=desc_act, format=format)
    config.meta_set_versionable("quantizer", ["gptqmodel:7.7.0"])
    parts = {}
    for name, linear in linears_of(model, left_alone).items():
        packed = pack_with_gptqmodel(TorchLinear, name, linear, bits, group_size, sym, desc_act)
        if format == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
        parts[name] = {key: getattr(packed, key) for key in ("qweight", "qzeros", "scales", "g_idx")}
    save_with(model, folder, parts, json.loads(json.dumps(config.to_dict())))


def awq(model, folder, group_size=128, left_alone=()):
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear

    parts = {}
    for name, linear in linears_of(model, left_alone).items():
        packed = pack_with_gptqmodel(AwqTorchLinear, name, linear, 4, group_size, sym=False, desc_act=False)
        parts[name] = {key: getattr(packed, key) for key in ("qweight", "qzeros", "scales")}
    settings = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": group_size,
        "version": "gemm",
        "zero_point": True,
    }
    save_with(model, folder, parts, settings | {"modules_to_not_convert": list(left_alone) or None})


def extremes_of(weight, scales, arguments):
    """Of the weights under each scale."""
    rows, columns = weight.shape
    height, width = {
        "tensor": (rows, columns),
        "channel": (1, columns),
        "group": (1, arguments.group_size),
        "block": arguments.block_structure,
    }[arguments.strategy]
    padded = torch.nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    return blocks.amin((1, 3)).reshape(scales.shape), blocks.amax((1, 3)).reshape(scales.shape)


def compressed_tensors(model, folder, ignore=("lm_head",), others=None, **weights):
    """`weights` are the arguments for every linear layer, and `others` those for some by name."""
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    groups = {
        f"group_{index}": {"targets": [target], "weights": arguments}
        for index, (target, arguments) in enumerate({"Linear": weights, **(others or {})}.items())
    }
    for group in groups.values():
        if group["weights"].get("type") == "float":
            group["input_activations"] = {
                "num_bits": 8,
                "type": "float",
                "strategy": "token",
                "dynamic": True,
            }
    packed = copy.deepcopy(model)
    apply_quantization_config(packed, QuantizationConfig(config_groups=groups, ignore=list(ignore)))
    quantized = {name: module for name, module in packed.named_modules() if hasattr(module, "weight_scale")}
    for module in quantized.values():
        arguments = module.quantization_scheme.weights
        scales, zeros = calculate_qparams(
            *extremes_of(module.weight.data, module.weight_scale, arguments), arguments
        )
        module.weight_scale.data = scales
        if hasattr(module, "weight_zero_point"):
            module.weight_zero_point.data = zeros
    compressor = ModelCompressor.from_pretrained_model(packed)
    compressor.compress_model(packed)
    packed.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(packed)
    for name, module in quantized.items():
        model.get_submodule(name).weight.data = module.weight.data


def fp8(model, folder, block=(128, 128)):
    """By transformers, which quantizes only matrices of whole blocks. Without blocks, there is one scale."""
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = transformers.FineGrainedFP8Config(weight_block_size=block, modules_to_not_convert=[])
    quantizer = Fp8Quantize(SimpleNamespace(quantization_config=config))
    parts = {}
    for name, linear in linears_of(model).items():
        stored = quantizer.convert({"it.weight": linear.weight.data})
        if len(stored) == 1:
            config.modules_to_not_convert.append(name)
            continue
        codes, scales = stored["it.weight"], stored["it.weight_scale_inv"]
        spread = torch.kron(scales, torch.ones(block or codes.shape))
        linear.weight.data = codes.float() * spread
        parts[name] = {"weight": codes, "weight_scale_inv": scales}
    save_with(model, folder, parts, config.to_dict())


def modelopt(model, folder):
    """As ModelOpt exports FP8, with its settings in a file of their own."""
    parts = {}
    for name, linear in linears_of(model).items():
        scale = linear.weight.data.abs().max() / 448
        codes = (linear.weight.data / scale).to(torch.float8_e4m3fn)
        linear.weight.data = codes.float() * scale
        parts[name] = {"weight": codes, "weight_scale": scale, "input_scale": torch.tensor(0.1)}
    save_with(model, folder, parts, None)
    settings = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    (folder / "hf_quant_config.json").write_text(
        json.dumps({"producer": {"name": "modelopt"}, "quantization": settings})
    )
