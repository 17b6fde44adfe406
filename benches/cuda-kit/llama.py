"""A model with random weights and the sizes of Llama 3.2 1B, for timing whole steps."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from files import Tensors, save_tensors
from workloads import Maker

HEAD_SIZE = 64
GROUP = 4
PROMPT_TOKENS = 128


class Llama:
    def __init__(self, maker: Maker) -> None:
        self.maker = maker
        self.layers = max(16 // maker.shrink, 1)
        self.key_heads = max(8 // maker.shrink, 1)
        self.width = self.key_heads * GROUP * HEAD_SIZE
        self.vocabulary = 128256 // maker.shrink**2
        self.new_tokens = 128 // maker.shrink
        self.weights = self.random_weights()

    def random_weights(self) -> Tensors:
        width = self.width
        shapes: dict[str, tuple[int, ...]] = {
            "embed_tokens": (self.vocabulary, width),
            "norm": (width,),
        }
        in_each_layer = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (width // GROUP, width),
            "self_attn.v_proj": (width // GROUP, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (4 * width, width),
            "mlp.up_proj": (4 * width, width),
            "mlp.down_proj": (width, 4 * width),
        }
        for layer in range(self.layers):
            shapes |= {f"layers.{layer}.{name}": shape for name, shape in in_each_layer.items()}
        # With norms near 1 each layer matters, so that a changed rounding soon changes a token.
        return {
            name: self.maker.uniform(*shape, bound=0.03) + (len(shape) == 1)
            for name, shape in shapes.items()
        }

    def save(self, folder: Path) -> None:
        config = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": self.width,
            "intermediate_size": 4 * self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.key_heads * GROUP,
            "num_key_value_heads": self.key_heads,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": True,
            "eos_token_id": None,
        }
        words = {str(number): number for number in range(self.vocabulary)}
        tokenizer = {
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": words, "unk_token": "0"},
        }
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        tensors = {f"model.{name}.weight": weight for name, weight in self.weights.items()}
        save_tensors(folder / "model.safetensors", tensors, {"format": "pt"})

    def generate_flags(self, folder: Path, prompts: int) -> list[str | Path]:
        """Writes that many prompts beside the model. A longer file starts with a shorter one."""
        lines = (" ".join(map(str, range(n, n + PROMPT_TOKENS))) for n in range(prompts))
        file = folder / f"{prompts}-prompts.txt"
        file.write_text("".join(f"{line}\n" for line in lines))
        return ["--prompts", file, "--batch", str(prompts), "--max-tokens", str(self.new_tokens)]


class Step:
    """One token for each sequence in PyTorch, with the operations that transformers uses."""

    def __init__(self, model: Llama, sequences: int) -> None:
        self.weights, self.width, self.sequences = model.weights, model.width, sequences
        # The cache always has the length that ours has halfway through decoding.
        keys = PROMPT_TOKENS + model.new_tokens // 2
        maker = model.maker
        self.caches = maker.uniform(model.layers, 2, sequences, model.key_heads, keys, HEAD_SIZE)
        self.angles = maker.uniform(2, HEAD_SIZE)
        self.tokens = torch.arange(sequences, device=maker.device)

    def bytes_read(self) -> int:
        return sum(int(tensor.nbytes) for tensor in [self.caches, *self.weights.values()])

    def __call__(self) -> torch.Tensor:
        embeddings = self.weights["embed_tokens"]
        x = F.embedding(self.tokens, embeddings)
        for layer in range(len(self.caches)):
            x = self.through_layer(x, layer)
        x = F.rms_norm(x, (self.width,), self.weights["norm"], 1e-6)
        return F.linear(x, embeddings).argmax(-1)

    def through_layer(self, x: torch.Tensor, layer: int) -> torch.Tensor:
        def linear(x: torch.Tensor, name: str) -> torch.Tensor:
            return F.linear(x, self.weights[f"layers.{layer}.{name}_proj"])

        def norm(x: torch.Tensor, name: str) -> torch.Tensor:
            gamma = self.weights[f"layers.{layer}.{name}_layernorm"]
            return F.rms_norm(x, (self.width,), gamma, 1e-6)

        def rotated(x: torch.Tensor) -> torch.Tensor:
            first, second = x.chunk(2, -1)
            return x * self.angles[0] + torch.cat([-second, first], -1) * self.angles[1]

        normed = norm(x, "input")
        by_head = (self.sequences, -1, 1, HEAD_SIZE)
        q, k, v = (linear(normed, f"self_attn.{name}").view(by_head) for name in "qkv")
        keys, values = self.caches[layer]
        keys[:, :, -1:] = rotated(k)
        values[:, :, -1:] = v
        mixed = F.scaled_dot_product_attention(rotated(q), keys, values, enable_gqa=True)
        x = x + linear(mixed.reshape(self.sequences, -1), "self_attn.o")
        normed = norm(x, "post_attention")
        return x + linear(F.silu(linear(normed, "mlp.gate")) * linear(normed, "mlp.up"), "mlp.down")
