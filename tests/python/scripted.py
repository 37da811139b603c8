"""A model that says what its prompt tells it to, since random weights say nothing."""

import json
import string

import numpy as np
import safetensors.numpy
import tokenizers

WIDTH = 512
END = "</s>"


def cue(number):
    return f"<q{number}>"


def scripted_model(folder, replies):
    """A Llama that answers a prompt which ends in `cue(n)` with `replies[n]`, and stops. Of a list of
    replies, each is as likely as the others. Its chat template puts nothing after the last message."""
    folder.mkdir()
    options = [[it] if isinstance(it, str) else it for it in replies]
    words = tokenizers.Tokenizer(tokenizers.models.BPE({it: i for i, it in enumerate(string.printable)}, []))
    texts = sorted({text for some in options for text in some if text})
    # A reply is one token, which only the decoder spells out.
    spelled = [tokenizers.decoders.Replace(f"<r{i}>", text) for i, text in enumerate(texts)]
    words.decoder = tokenizers.decoders.Sequence(spelled)
    words.add_special_tokens([END])
    words.add_tokens([*map(cue, range(len(replies))), *(f"<r{i}>" for i in range(len(texts)))])
    words.save(str(folder / "tokenizer.json"))

    size, end = words.get_vocab_size(), words.token_to_id(END)
    head = np.zeros((size, WIDTH), np.float16)
    head[end] = 1
    for number, some in enumerate(options):
        column = words.token_to_id(cue(number))
        head[end, column] = 0
        for text in some:
            head[words.token_to_id(f"<r{texts.index(text)}>") if text else end, column] = 1
    tensors = {"model.embed_tokens": np.eye(size, WIDTH), "lm_head": head, "model.norm": np.ones(WIDTH)}
    layer = {"input_layernorm": np.ones(WIDTH), "post_attention_layernorm": np.ones(WIDTH)}
    layer |= {f"self_attn.{it}_proj": np.zeros((64, WIDTH)) for it in "qkv"}
    layer |= {f"mlp.{it}_proj": np.zeros((64, WIDTH)) for it in ("up", "gate")}
    layer |= {it: np.zeros((WIDTH, 64)) for it in ("self_attn.o_proj", "mlp.down_proj")}
    tensors |= {f"model.layers.0.{name}": values for name, values in layer.items()}
    safetensors.numpy.save_file(
        {f"{name}.weight": values.astype(np.float16) for name, values in tensors.items()},
        folder / "model.safetensors",
    )

    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "vocab_size": size,
    }
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "eos_token_id": end}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    (folder / "chat_template.jinja").write_text(
        "{% for it in messages %}[{{ it.role }}]{{ it.content }}{% endfor %}"
    )
    return folder
