"""Chats with a small language model, compiled to float8.

python examples/chat.py                                  # type messages; Ctrl-D ends
python examples/chat.py "What is the capital of France?"
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import fp8c


def typed_messages() -> Iterator[str]:
    with contextlib.suppress(EOFError):
        while True:
            yield input("> " if sys.stdin.isatty() else "")


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with a language model.")
    parser.add_argument("messages", nargs="*", help="by default, the lines of standard input")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--recipe", default="rowwise")
    parser.add_argument("--tp", type=int, default=1, help="tensor-parallel ranks")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--max-new-tokens", type=int, default=200)
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(args.device)
    chat: list[dict[str, Any]] = []
    for message in filter(str.strip, args.messages or typed_messages()):
        chat.append({"role": "user", "content": message})
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        prompt = torch.tensor([ids], device=args.device)
        text = fp8c.generate(
            model,
            prompt,
            max_new_tokens=args.max_new_tokens,
            streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
            recipe=args.recipe,
            mesh={"tp": args.tp},
        )
        answer = tokenizer.decode(text[0, prompt.shape[1] :], skip_special_tokens=True)
        chat.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
