"""Puts a model on the device, and streams its replies."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from examples.llm import tasks
from examples.llm.config import Config, Unsupported
from examples.llm.sampling import GROUP, Sampling
from examples.llm.tasks import Request, Token, program

EMBEDDING, UNEMBEDDING = "model.embed_tokens.weight", "lm_head.weight"
#: The matrices of a layer that are multiplied at once, in the order of `Weights`.
_STACKS = (
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    ("self_attn.o_proj",),
    ("mlp.gate_proj", "mlp.up_proj"),
    ("mlp.down_proj",),
)
_NORMS = ("input_layernorm", "post_attention_layernorm")
_TYPES = {"float16": va.f16, "bfloat16": va.bf16, "float32": va.f32}
_ROWS = 64  # tokens in a step
_MOST_ELEMENTS = 2**31 - 1


def name_of(layer: int, part: str) -> str:
    return f"model.layers.{layer}.{part}.weight"


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    width, hidden = config.width, config.hidden
    queries, keys = config.heads * config.head_size, config.shared_heads * config.head_size
    matrices = (
        (queries, width),
        (keys, width),
        (keys, width),
        (width, queries),
        (hidden, width),
        (hidden, width),
        (width, hidden),
    )
    parts = dict(zip((*sum(_STACKS, ()), *_NORMS), (*matrices, (width,), (width,)), strict=True))
    ends = [EMBEDDING] if config.is_tied else [EMBEDDING, UNEMBEDDING]
    return {
        **dict.fromkeys(ends, (config.vocabulary, width)),
        **{name_of(layer, part): shape for layer in range(config.layers) for part, shape in parts.items()},
        "model.norm.weight": (width,),
    }


def _checked_type(config: Config, tensors: Mapping[str, NDArray[Any]]) -> type:
    """The one type that holds all the matrices."""
    if config.layers > len(tensors):
        raise Unsupported(
            f"config.json says {config.layers} layers, but there are only {len(tensors)} tensors"
        )
    shapes, names, kinds = tensor_shapes(config), set(tensors), set()
    if missing := sorted(shapes.keys() - names):
        raise Unsupported(f"the weights lack {missing[0]}")
    if extra := sorted(each for each in names - shapes.keys() - {UNEMBEDDING} if "rotary_emb" not in each):
        raise Unsupported(
            f"the weights have {extra[0]}, which is no part of a Llama model with this config.json"
        )
    for name, shape in shapes.items():
        if (tensor := tensors[name]).shape != shape:
            raise Unsupported(f"{name} has the shape {tensor.shape}, but config.json makes that {shape}")
        kinds |= {_TYPES[tensor.dtype.name]} if len(shape) == 2 else set()
    return kinds.pop() if len(kinds) == 1 else va.f32


class Model:
    """With `rounds`, activations and the cache have the weights' type, so that products can use the matrix units."""

    def __init__(
        self, ex: va.Executor, config: Config, tensors: Mapping[str, NDArray[Any]], *, rounds: bool = False
    ) -> None:
        weight_type = _checked_type(config, tensors)
        self.ex, self.config, self._activation = ex, config, weight_type if rounds else va.f32
        self._serve, self._weights_class, self._memory_class = program(config, weight_type, self._activation)

        def stacked(parts: Sequence[str]) -> va.DeviceArray:
            rows, columns = np.transpose([tensors[name_of(0, part)].shape for part in parts])
            stack = self._zeros(weight_type, config.layers, int(rows.sum()), int(columns[0]))
            for layer in range(config.layers):
                matrices = [tensors[name_of(layer, part)].astype(stack.dtype, copy=False) for part in parts]
                stack[layer] = np.concatenate(matrices)
            return stack

        embedding = ex.array(tensors[EMBEDDING], weight_type)
        unembedding = embedding if config.is_tied else ex.array(tensors[UNEMBEDDING], weight_type)
        norms = [
            *(name_of(layer, part) for layer in range(config.layers) for part in _NORMS),
            "model.norm.weight",
        ]
        gains = ex.array(np.stack([tensors[name].astype(np.float32) for name in norms]))
        self._unused: dict[tuple[int, int], Any] = {}  # the last call's memory, by its slots and positions
        self._weights = embedding, unembedding, *map(stacked, _STACKS), gains

    def _zeros(self, element: Any, *shape: int) -> va.DeviceArray:
        if np.prod(shape, dtype=object) > _MOST_ELEMENTS:
            raise Unsupported(
                f"this needs an array of shape {shape}, and one holds at most {_MOST_ELEMENTS:,} numbers"
            )
        return self.ex.zeros(shape, element)

    def _memory(self, slots: int, positions: int) -> Any:
        config, rows, zeros = self.config, max(_ROWS, slots), self._zeros
        return self._memory_class(
            batch=zeros(tasks.Sequence, slots),
            last_rows=zeros(int, slots),
            history=zeros(int, slots, positions),
            cache=zeros(
                self._activation, config.layers, slots * 2 * config.shared_heads, positions, config.head_size
            ),
            rows=zeros(tuple[int, int], rows),
            stream=zeros(va.f32, rows, config.width),
            normed=zeros(self._activation, rows, config.width),
            projected=zeros(va.f32, rows, (config.heads + 2 * config.shared_heads) * config.head_size),
            attended=zeros(self._activation, rows, config.heads * config.head_size),
            hidden=zeros(self._activation, rows, config.hidden),
            logits=zeros(va.f32, slots, 16 * -(-config.vocabulary // 16)),
            peaks=zeros(va.f32, slots, 16 * -(-config.vocabulary // (16 * GROUP))),
            parts=zeros(va.f32, max(256 * tasks.TASKS, rows * config.width, rows * 2 * config.hidden)),
        )

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        tokens: int,
        *,
        batch: int = 16,
        top_k: int = 1,
        temperature: float = 1,
        seed: int = 0,
    ) -> Iterator[Token]:
        """The tokens of all replies, as they come. At most `batch` requests run at once, and the others wait."""
        if min(len(prompts), tokens, batch, top_k) < 1:
            raise ValueError("it needs a prompt, and `tokens`, `batch` and `top_k` must be at least 1")
        ex, config, positions = self.ex, self.config, max(map(len, prompts)) + tokens
        if positions > config.longest:
            raise Unsupported(
                f"a prompt and its reply may take {positions} tokens, and this model has room for {config.longest}"
            )
        if not all(
            len(prompt) and 0 <= min(prompt) and max(prompt) < config.vocabulary for prompt in prompts
        ):
            raise Unsupported(
                f"a prompt needs at least one token, and each must be below {config.vocabulary}"
            )
        asked, replies = ex.channel(tuple[Request, int], 1024), ex.channel(Token, 1024)
        weights = self._weights_class(*self._weights, ex.array(config.turns(positions)))
        room = min(batch, len(prompts)), positions
        memory = self._unused.pop(room, None) or self._memory(*room)
        future = ex.submit(self._serve(weights, memory, asked, replies))

        def ask() -> None:
            try:
                for number, prompt in enumerate(prompts):
                    choices, own_seed = min(top_k, config.vocabulary), (seed + number) % 2**31
                    request = Request(number, len(prompt), tokens, Sampling(choices, temperature, own_seed))
                    for token in prompt:
                        asked.put((request, token))
            finally:
                asked.close()

        with ThreadPoolExecutor(
            1
        ) as pool:  # a prompt may have to wait for a slot, and replies must flow meanwhile
            asking = pool.submit(ask)
            try:
                yield from replies
                future.result()
                asking.result()
                self._unused = {room: memory}
            finally:
                future.cancel()
