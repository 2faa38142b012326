"""The same model in NumPy, with no cache, and random weights to try it on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from examples.llm.config import Config
from examples.llm.model import EMBEDDING, UNEMBEDDING, name_of, tensor_shapes


def random_tensors(config: Config, dtype: DTypeLike) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(0)

    def tensor(shape: tuple[int, ...]) -> NDArray[Any]:
        noise = random.standard_normal(shape, np.float32)
        return (noise * shape[1] ** -0.5 if len(shape) == 2 else 1 + noise / 4).astype(dtype)

    return {name: tensor(shape) for name, shape in tensor_shapes(config).items()}


def logits(config: Config, tensors: Mapping[str, NDArray[Any]], tokens: Sequence[int]) -> NDArray[Any]:
    """For the token after each."""
    count, (cosines, sines) = len(tokens), config.turns(len(tokens))

    def linear(x: NDArray[Any], name: str) -> Any:
        return x @ tensors[name].astype(np.float32).T

    def normed(x: NDArray[Any], name: str) -> Any:
        return x / np.sqrt((x * x).mean(1, keepdims=True) + config.epsilon) * tensors[name].astype(np.float32)

    def by_head(x: NDArray[Any], layer: int, part: str) -> Any:
        heads = (
            linear(x, name_of(layer, f"self_attn.{part}_proj"))
            .reshape(count, -1, config.head_size)
            .swapaxes(0, 1)
        )
        a, b = np.split(heads, 2, axis=2)
        turned = (
            heads if part == "v" else np.concatenate([a * cosines - b * sines, b * cosines + a * sines], 2)
        )
        return turned.repeat(config.heads // len(heads), axis=0)

    stream = tensors[EMBEDDING][list(tokens)].astype(np.float32)
    for layer in range(config.layers):
        x = normed(stream, name_of(layer, "input_layernorm"))
        queries, keys, values = (by_head(x, layer, part) for part in "qkv")
        scores = np.where(
            np.tri(count, dtype=bool), queries @ keys.swapaxes(1, 2) * config.head_size**-0.5, -np.inf
        )
        shares = np.exp(scores - scores.max(2, keepdims=True))
        attended = (shares @ values / shares.sum(2, keepdims=True)).swapaxes(0, 1).reshape(count, -1)
        stream += linear(attended, name_of(layer, "self_attn.o_proj"))
        x = normed(stream, name_of(layer, "post_attention_layernorm"))
        gate, up = (linear(x, name_of(layer, f"mlp.{part}_proj")) for part in ("gate", "up"))
        stream += linear(gate / (1 + np.exp(-gate)) * up, name_of(layer, "mlp.down_proj"))
    found: NDArray[Any] = linear(
        normed(stream, "model.norm.weight"), EMBEDDING if config.is_tied else UNEMBEDDING
    )
    return found


def shortfall(
    config: Config, tensors: Mapping[str, NDArray[Any]], prompt: Sequence[int], reply: Sequence[int]
) -> float:
    """How far at most the logit of a reply's token is below the best. It is 0 for a greedy reply."""
    found = logits(config, tensors, [*prompt, *reply[:-1]])[len(prompt) - 1 :]
    return float((found.max(1) - found[np.arange(len(reply)), reply]).max())
