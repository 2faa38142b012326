"""What a model's `config.json` says, and whether this example can run that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROPE_SETTINGS = {
    "default": (),
    "dynamic": (),  # it differs from the default only past the model's longest context
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}
_ONLY_VALUES = {
    "model_type": ("llama", "mistral"),
    "hidden_act": ("silu", None),
    "attention_bias": (False, None),
    "mlp_bias": (False, None),
    "quantization_config": (None,),
    "partial_rotary_factor": (1, None),
    "rope_interleaved": (False, None),
}


class Unsupported(Exception):
    """The model's files, or a request, cannot be used. The message says why."""


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    hidden: int
    heads: int
    shared_heads: int  # of keys and values; each serves a group of the queries' heads
    head_size: int
    vocabulary: int
    longest: int  # in tokens
    epsilon: float = 1e-5
    is_tied: bool = True  # the embedding also gives the logits
    stops: tuple[int, ...] = ()  # the tokens that end a reply
    rope: Mapping[str, Any] = field(default_factory=lambda: {"rope_type": "default", "rope_theta": 10_000})

    def turns(self, positions: int) -> NDArray[np.float32]:
        """The cosines and sines of the rotary embedding. Models are trained with these angles rounded to f32."""
        rope, exponents = self.rope, np.arange(0, self.head_size, 2, dtype=np.float32) / self.head_size
        frequencies = 1 / np.float32(rope["rope_theta"]) ** exponents
        if rope["rope_type"] == "linear":
            frequencies /= rope["factor"]
        if rope["rope_type"] == "llama3":  # slow waves are stretched and fast ones kept, with a ramp between
            cycles = frequencies * (rope["original_max_position_embeddings"] / math.tau)
            kept = np.interp(cycles, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            frequencies = (frequencies * (kept + (1 - kept) / rope["factor"])).astype(np.float32)
        angles = np.outer(np.arange(positions, dtype=np.float32), frequencies)
        return np.stack([np.cos(angles), np.sin(angles)])


def _positive(settings: Mapping[str, Any], name: str, default: float | None = None, kind: Any = int) -> Any:
    value = default if settings.get(name) is None else settings[name]
    if isinstance(value, bool) or not isinstance(value, kind) or not 0 < value < math.inf:
        raise Unsupported(
            f"config.json needs a positive {'integer' if kind is int else 'number'} for {name}, not {value!r}"
        )
    return value


def _rope(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Newer files have all of it under one key."""
    given = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    kind = (given.get("rope_type") or given.get("type") or "default") if isinstance(given, dict) else given
    if (
        not isinstance(given, dict)
        or str(kind) not in _ROPE_SETTINGS
        or given.get("partial_rotary_factor", 1) != 1
    ):
        raise Unsupported(
            f"the rope scaling {given!r} is not supported; these kinds are: {', '.join(_ROPE_SETTINGS)}"
        )
    theta = _positive({**settings, **given}, "rope_theta", 10_000, int | float)
    return {"rope_type": kind, "rope_theta": theta} | {
        name: _positive(given, name, kind=int | float) for name in _ROPE_SETTINGS[kind]
    }


def read_config(settings: Mapping[str, Any], generation: Mapping[str, Any]) -> Config:
    """From `config.json` and `generation_config.json`."""
    for name, allowed in _ONLY_VALUES.items():
        if settings.get(name) not in allowed:
            wanted = " or ".join(repr(each) for each in allowed if each is not None) or "absent"
            raise Unsupported(f"this model's {name} is {settings.get(name)!r}, and it must be {wanted}")
    width, heads = _positive(settings, "hidden_size"), _positive(settings, "num_attention_heads")
    longest = _positive(settings, "max_position_embeddings", 2048)
    given = generation.get("eos_token_id", settings.get("eos_token_id"))
    stops = tuple(given) if isinstance(given, list) else () if given is None else (given,)
    if not all(type(each) is int for each in stops):
        raise Unsupported(f"eos_token_id must be an integer or a list of them, not {given!r}")
    config = Config(
        layers=_positive(settings, "num_hidden_layers"),
        width=width,
        hidden=_positive(settings, "intermediate_size"),
        heads=heads,
        shared_heads=_positive(settings, "num_key_value_heads", heads),
        head_size=_positive(settings, "head_dim", width // heads),
        vocabulary=_positive(settings, "vocab_size"),
        longest=min(longest, _positive(settings, "sliding_window", longest)),  # within it, no window slides
        epsilon=_positive(settings, "rms_norm_eps", 1e-6, int | float),
        is_tied=bool(settings.get("tie_word_embeddings")),
        stops=stops,
        rope=_rope(settings),
    )
    if heads % config.shared_heads:
        raise Unsupported(f"{heads} heads do not divide among {config.shared_heads} heads of keys and values")
    if config.width % 16 or config.hidden % 16 or config.head_size % 16 or config.head_size > 256:
        raise Unsupported(
            f"hidden_size, intermediate_size and head_dim are {width}, {config.hidden} and {config.head_size}; "
            "each must be a multiple of 16, and the last at most 256"
        )
    return config
