"""llama.cpp with Q8_0 weights, as a peer for generation."""

import json
import subprocess
from pathlib import Path
from typing import Any

import gguf
import torch

PROGRAM = "llama-bench"
ARCHITECTURE = gguf.MODEL_ARCH.LLAMA
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def _pair_rotary_rows(weight: torch.Tensor, head_size: int) -> torch.Tensor:
    """transformers rotates a head's two halves together, and llama.cpp its neighbouring rows."""
    return torch.unflatten(weight, 0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)


def write_model(model: Any, path: Path) -> None:
    """Writes a transformers Llama without its tokenizer, since llama-bench makes up its tokens."""
    config = model.config
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[ARCHITECTURE])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(ARCHITECTURE, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        is_rotated = name.endswith(("q_proj.weight", "k_proj.weight"))
        weight = _pair_rotary_rows(parameter, config.head_dim) if is_rotated else parameter
        values, stored = weight.detach().numpy(), f"{names[name.removesuffix('.weight')]}.weight"
        if values.ndim == 2:
            writer.add_tensor(stored, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)
        else:
            writer.add_tensor(stored, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_generation(model: Path, prompt_tokens: int, new_tokens: int) -> float:
    """Leaves out loading and a warm-up. The prompt's pass yields the first new token."""
    work = ["-p", "0", "-n", "0", "-pg", f"{prompt_tokens},{new_tokens - 1}", "-r", "1"]
    command = [PROGRAM, "-m", str(model), *work, "-t", str(torch.get_num_threads()), "-o", "json"]
    [result] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return float(result["avg_ns"]) / 1e9
