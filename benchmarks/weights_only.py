"""What `quantize --weights-only` costs and gains on a trained decoder: SmolLM2-135M, as a Paddle layer.

It needs Paddle, and `pip install huggingface_hub "tokenizers<0.23"`.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import paddle
from huggingface_hub import snapshot_download
from paddle import nn
from paddle.nn import functional
from tokenizers import Tokenizer

import modelio

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, PASSAGES = 128, 8


class Decoder(nn.Layer):
    """The Llama architecture, with its head tied to its embedding."""

    def __init__(self, config, state):
        super().__init__()
        self.heads, self.groups = config["num_attention_heads"], config["num_key_value_heads"]
        self.width, self.depth = config["hidden_size"] // self.heads, config["num_hidden_layers"]
        self.epsilon = config["rms_norm_eps"]
        for key, array in state.items():
            is_linear = key.endswith("proj.weight")
            values = np.asarray(array, "float32").T.copy() if is_linear else np.asarray(array, "float32")
            parameter = self.create_parameter(values.shape, default_initializer=nn.initializer.Constant(0))
            parameter.set_value(values)
            self.add_parameter(key.removeprefix("model.").removesuffix(".weight").replace(".", "_"), parameter)
        angles = np.arange(TOKENS)[:, None] * config["rope_theta"] ** -(np.arange(0, self.width, 2) / self.width)
        self.register_buffer("cosines", paddle.to_tensor(np.cos(np.tile(angles, 2)), "float32"))
        self.register_buffer("sines", paddle.to_tensor(np.sin(np.tile(angles, 2)), "float32"))
        self.register_buffer("mask", paddle.to_tensor(np.triu(np.full((TOKENS, TOKENS), -1e9), 1), "float32"))

    def normalized(self, x, gain):
        return x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + self.epsilon) * gain

    def rotated(self, x, count):
        first, second = paddle.split(x, 2, -1)
        return x * self.cosines[:count] + paddle.concat([-second, first], -1) * self.sines[:count]

    def as_heads(self, x):
        return x.reshape([0, 0, self.groups, -1, self.width]).transpose([0, 2, 3, 1, 4])

    def block(self, x, prefix, count):
        def weight(name):
            return getattr(self, prefix + name)

        y = self.normalized(x, weight("input_layernorm"))
        query = self.rotated(self.as_heads(y @ weight("self_attn_q_proj")), count)
        key = self.rotated(self.as_heads(y @ weight("self_attn_k_proj")), count)
        scores = paddle.matmul(query, key, transpose_y=True) * self.width**-0.5 + self.mask[:count, :count]
        mixed = functional.softmax(scores) @ self.as_heads(y @ weight("self_attn_v_proj"))
        x = x + mixed.transpose([0, 3, 1, 2, 4]).reshape([0, 0, self.heads * self.width]) @ weight("self_attn_o_proj")
        y = self.normalized(x, weight("post_attention_layernorm"))
        return x + (functional.silu(y @ weight("mlp_gate_proj")) * (y @ weight("mlp_up_proj"))) @ weight(
            "mlp_down_proj"
        )

    def forward(self, ids):
        x, count = functional.embedding(ids, self.embed_tokens), paddle.shape(ids)[1]
        for number in range(self.depth):
            x = self.block(x, f"layers_{number}_", count)
        return paddle.matmul(self.normalized(x, self.norm), self.embed_tokens, transpose_y=True)


def judged(predictor, passages):
    """The perplexity, and the likeliest next token at each place."""
    losses, likeliest = [], []
    for ids in passages:
        logits = predictor.run({"ids": ids[None]})[0][0]
        shifted = logits - logits.max(-1, keepdims=True)
        losses.append(np.log(np.exp(shifted).sum(-1))[:-1] - shifted[np.arange(TOKENS - 1), ids[1:]])
        likeliest.append(logits.argmax(-1))
    return float(np.exp(np.mean(losses))), np.array(likeliest)


def time_ratio(before, after, ids):
    def seconds(predictor):
        start = time.process_time()
        predictor.run({"ids": ids[None]})
        return time.process_time() - start

    return statistics.median(seconds(after) / seconds(before) for _ in range(9))


def main():
    source = Path(snapshot_download(REPOSITORY, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]))
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    texts = [tokenizer.encode(" ".join(topics[key].split())).ids for key in sorted(topics)]
    passages = [np.array(ids[:TOKENS]) for ids in texts if len(ids) >= TOKENS][:PASSAGES]
    with tempfile.TemporaryDirectory() as scratch:
        layer = Decoder(
            json.loads((source / "config.json").read_text()), modelio.load_state(source / "model.safetensors")
        )
        layer.eval()
        spec = paddle.static.InputSpec([1, None], "int64", "ids")
        paddle.jit.save(paddle.jit.to_static(layer, [spec], full_graph=True), f"{scratch}/float/model")
        modelio.save(
            modelio.quantize(f"{scratch}/float", weights_only=True, threads=1), f"{scratch}/int8/model.pdmodel"
        )
        folders = [Path(scratch, name) for name in ("float", "int8")]
        before, after = (modelio.Predictor(folder, "cpu", 1, cache=False) for folder in folders)
        sizes = [sum(file.stat().st_size for file in folder.iterdir()) / 1e6 for folder in folders]
        (old, want), (new, got) = judged(before, passages), judged(after, passages)
        print(f"Size: {sizes[0]:.0f} MB to {sizes[1]:.0f} MB")
        print(f"Perplexity: {old:.2f} to {new:.2f}; the same next token at {(got == want).mean():.1%} of {got.size}")
        for count in (1, TOKENS):
            print(f"Time for {count} token(s): {time_ratio(before, after, passages[0][:count]):.2f} of float")


if __name__ == "__main__":
    main()
