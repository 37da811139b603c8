"""Small models for tests of structured output, tool calls and thinking."""

import json

import tokenizers
from harness import edit_json, synthesize

END = "<|im_end|>"
# As in the real tokenizers, some marks are special tokens and some are not.
SPECIAL = [
    END,
    "<s>",
    "<|im_start|>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "<|tool_call|>",
    "<|python_tag|>",
]
HARMONY = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "<|call|>"]
# Tokens that span the parts of JSON, or of a character.
WORDS = [
    '{"',
    '":',
    '",',
    '"}',
    '"]',
    "},",
    '": "',
    "true",
    "null",
    " a",
    "12",
    ".5",
    "\\n",
    "é",
    "空",
    "\n\n",
    "e-",
]
CHATML = (
    "{% for it in messages %}<|im_start|>{{ it.role }}\n{{ it.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 8192}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1, "layer_types": ["full_attention"] * 2}


def byte_tokenizer(special=SPECIAL, ordinary=()):
    by_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [*sorted(by_bytes.alphabet()), *(by_bytes.pre_tokenize_str(word)[0][0] for word in WORDS)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({it: i for i, it in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = by_bytes, tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens(list(ordinary))
    return tokenizer


def chat_model(folder, tokenizer, template=CHATML, says=None, model_type="llama"):
    """It has random weights, and a few more logits than tokens. Its logit biases may make it write a text."""
    folder.mkdir(exist_ok=True)
    config = SIZES | {"model_type": model_type, "vocab_size": tokenizer.get_vocab_size() + 5}
    config |= {"eos_token_id": tokenizer.token_to_id(END)} | (EXPERTS if model_type == "gpt_oss" else {})
    model = synthesize(folder, config)
    for stand_in in model.glob("*token*"):
        stand_in.unlink()
    tokenizer.save(str(model / "tokenizer.json"))
    (model / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": END}))
    (model / "chat_template.jinja").write_text(template)
    (model / "generation_config.json").write_text("{}")
    if says:
        ids = tokenizer.encode(says + END).ids
        biases = [[ids[:length], 100.0 * length**2] for length in range(1, len(ids) + 1)]
        edit_json(model / "generation_config.json", sequence_bias=biases)
    return model


def hurry(tokenizer, strength=3.5):
    """Logit biases that make a random model close what it opens."""
    closers = [
        '"',
        "}",
        "]",
        ",",
        END,
        "</think>",
        "[/THINK]",
        "</parameter>",
        "</arg_value>",
        "</function>",
        "<|end|>",
    ]
    ids = map(tokenizer.token_to_id, closers + [f"<0x{ord(it):02X}>" for it in closers if len(it) == 1])
    return {str(it): strength for it in ids if it is not None}
