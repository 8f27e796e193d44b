"""Models for tests: tiny random ones of transformers' families, and pretrained ones by name."""

import math

import torch
import transformers

VOCABULARY = 101

_DECODER = {
    "hidden_size": 72,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
_FAMILIES = {
    "llama": _DECODER | {"num_attention_heads": 9, "num_key_value_heads": 3},
    "mistral": _DECODER | {"sliding_window": 4},
    "qwen2": _DECODER | {"tie_word_embeddings": True},
    "phi3": _DECODER,
    "gpt2": {"n_embd": 48, "n_head": 6, "n_layer": 2, "n_positions": 128},
    "bert": {name: size for name, size in _DECODER.items() if name != "num_key_value_heads"},
}

PRETRAINED = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
}


class MLP(torch.nn.Module):
    gain = 1.0

    def __init__(self, width=16, bias=True):
        super().__init__()
        self.up = torch.nn.Linear(width, 2 * width, bias)
        self.down = torch.nn.Linear(2 * width, width, bias)

    def forward(self, x):
        return self.down(self.up(x).relu() * self.gain)


class FFN(torch.nn.Module):
    """That of the reference data."""

    LAYERS = "w1", "w2", "out_proj"

    def __init__(self):
        super().__init__()
        self.w1, self.w2 = (torch.nn.Linear(32, 64, bias=False) for _ in range(2))
        self.out_proj = torch.nn.Linear(64, 32, bias=False)

    def forward(self, x):
        return self.out_proj(torch.nn.functional.silu(self.w1(x)) * self.w2(x))


def _auto_class(family):
    return (
        transformers.AutoModelForMaskedLM if family == "bert" else transformers.AutoModelForCausalLM
    )


def tiny(family, **settings):
    """In f32 and eval mode. Equal arguments give equal weights."""
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **tokens | _FAMILIES[family] | settings)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = _auto_class(family).from_config(config)
        # As initialized, biases are 0, norms are 1 and attention is flat, which hides mistakes.
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
    return model.eval()


def pretrained(name, dtype=torch.float32):
    """`name` is a key of PRETRAINED."""
    return _auto_class(name).from_pretrained(PRETRAINED[name], dtype=dtype)


def tokenizer(name):
    return transformers.AutoTokenizer.from_pretrained(PRETRAINED[name])


def token_ids(*shape):
    return torch.randint(3, VOCABULARY, shape)


def decibels(actual, expected):
    """The ratio of signal to error."""
    assert actual.shape == expected.shape
    actual, expected = actual.detach().double(), expected.detach().double()
    noise = (actual - expected).square().sum()
    return math.inf if noise == 0 else 10 * (expected.square().sum() / noise).log10().item()


def gradients(module):
    """Those of all parameters, whole and in one vector."""
    found = [each.grad for each in module.parameters()]
    return torch.cat([getattr(each, "full_tensor", each.detach)().flatten() for each in found])


def agrees(compiled, *args, **kwargs):
    """Whether a module compiled with recipe="none" gives its original's tensor."""
    return decibels(compiled(*args, **kwargs), compiled.original(*args, **kwargs)) > 100
