"""The model on which the manual's examples run: a tiny Llama with random weights.

python examples/tiny_llama.py      # writes the files that its commands read, in this folder
python -i examples/tiny_llama.py   # the same, and then a prompt with the names that its Python uses
"""

from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import fp8c

torch.manual_seed(0)
config = transformers.AutoConfig.for_model(
    "llama",
    vocab_size=128,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
)
model = transformers.AutoModelForCausalLM.from_config(config).eval()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
batches = torch.randint(3, config.vocab_size, (3, 8, 16))
ids = batches[0]


def loss_fn(model: torch.nn.Module, ids: torch.Tensor) -> Any:
    return model(ids, labels=ids).loss


if __name__ == "__main__":
    # With labels, the program's first result is the loss, so it can also be trained.
    inputs = {"input_ids": ids, "labels": ids.clone()}
    fp8c.export(model, (), "model.mlir", kwargs=inputs)
    save_file(inputs, "inputs.safetensors")
    model.save_pretrained("base")
    print("Wrote model.mlir, model.safetensors, inputs.safetensors and the model's folder, base/")
