"""A small decoder, as MLIR and in PyTorch."""

import torch
from graph import Graph

RATE = 2.0**30


class Decoder:
    """An embedding, blocks with fused projections and a scale for each feature, and a tied head."""

    def __init__(self, batch=6, tokens=8, width=24, blocks=2):
        shapes = {"table": (50, width)}
        for block in range(blocks):
            parts = {"gain": (width,), "qkv": (64, width), "bias": (64,), "o": (width, 32)}
            parts |= {"gate_up": (44, width), "down": (width, 22)}
            shapes |= {f"blocks.{block}.{name}": shape for name, shape in parts.items()}
        self.weights = {name: torch.randn(shape) / 5 for name, shape in shapes.items()}
        self.ids, self.target = torch.randint(50, (batch, tokens)), torch.randn(batch, tokens, 50)
        self.blocks = blocks

    def build(self, g):
        tokens = self.ids.shape

        def split(x, widths):
            starts = [sum(widths[:index]) for index in range(len(widths))]
            return [
                g.slice(x, (0, 0, a), (*tokens, b)) for a, b in zip(starts, widths, strict=True)
            ]

        table = g.param("table", self.weights["table"])
        x = g.embedding("table", table, g.input("ids", self.ids))
        for block in range(self.blocks):
            prefix = f"blocks.{block}."
            w = {
                name.removeprefix(prefix): g.param(name, value)
                for name, value in self.weights.items()
                if name.startswith(prefix)
            }
            scaled = g.einsum("ijk,k->ijk", [x, w["gain"]], "%r = arith.mulf %a, %b : $E")
            qkv = split(g.linear(scaled, w["qkv"], w["bias"]), [32, 16, 16])
            qkv = [g.reshape(each, *tokens, each.shape[2] // 8, 8) for each in qkv]
            mixed = g.reshape(g.attention(*qkv, 0.25, causal=True), *tokens, 32)
            x = g.apply("arith.addf", x, g.linear(mixed, w["o"]))
            hidden = g.apply("arith.mulf", *split(g.linear(x, w["gate_up"]), [22, 22]))
            x = g.apply("arith.addf", x, g.linear(hidden, w["down"]))
        logits = g.linear(x, table)
        return g.function(loss=g.mean_square(logits, g.input("target", self.target)), logits=logits)

    def expect(self):
        w = {name: value.double().requires_grad_() for name, value in self.weights.items()}
        x = w["table"][self.ids]
        for block in range(self.blocks):
            gain, qkv, bias, o, gate_up, down = (v for k, v in w.items() if f".{block}." in k)
            mixed = torch.nn.functional.scaled_dot_product_attention(
                *(
                    each.unflatten(-1, (-1, 8)).transpose(1, 2)
                    for each in (x * gain @ qkv.T + bias).split([32, 16, 16], -1)
                ),
                is_causal=True,
                scale=0.25,
                enable_gqa=True,
            )
            x = x + mixed.transpose(1, 2).flatten(2) @ o.T
            x = x + torch.mul(*(x @ gate_up.T).chunk(2, -1)) @ down.T
        logits = x @ w["table"].T
        (logits - self.target).square().mean().backward()
        return logits, {name: value.grad for name, value in w.items()}

    def step(self, target, flags):
        g = Graph()
        self.program = target.compile(self.build(g), "--train", "sgd", *flags.split())
        return target.execute(self.program, g.inputs, g.weights, "--steps", 1, "--lr", RATE)[0]
