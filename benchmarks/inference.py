"""Work on tiles: a matrix product, flash attention, a mixture of experts in f16, and a language model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from benchmarks import cuda
from benchmarks.layers import TorchExperts
from benchmarks.workloads import Peer, Prepared, Unavailable, Workload, filling
from examples import attention, experts_f16, matmul
from examples.llm import reference
from examples.llm.config import Config
from examples.llm.model import Model

_LLAMA_3_2_1B = Config(
    layers=16,
    width=2048,
    hidden=8192,
    heads=32,
    shared_heads=8,
    head_size=64,
    vocabulary=128_256,
    longest=8192,
)
_TINY = Config(layers=1, width=16, hidden=16, heads=2, shared_heads=1, head_size=16, vocabulary=20, longest=8)
_ROUNDED_LOGITS = 0.25  # how far bf16 activations may move a logit, whose spread is 1


def _product(side: int) -> Workload:
    def figures(seconds: float) -> dict[str, float]:
        return {"TFLOP/s": 2 * side**3 / seconds / 1e12}

    def prepare(executor: va.Executor) -> Prepared:
        a, b = matmul.random_problem(side, side, side)
        c, expected = executor.zeros((side, side)), matmul.with_numpy(a, b)

        def with_cublas(cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            run = partial(
                cuda.finished, torch, partial(torch.mm, torch.tensor(a).cuda(), torch.tensor(b).cuda())
            )
            return Prepared(run, lambda found: np.allclose(found.cpu().numpy(), expected, 0, 1e-2), figures)

        return Prepared(
            matmul.multiply(executor.array(a), executor.array(b), c),
            lambda _: matmul.agrees(c.numpy(), expected),
            figures,
            filling(c, 9),
            [Peer("cuBLAS, with an f16 result", with_cublas)],
        )

    return Workload(f"f16 matrix product, {side} square", prepare)


def _padded(torch: Any, batch: attention.Batch) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Gives what to time, and what turns its result into the packed form. Causal rows never see the padding."""
    lengths = np.diff(np.asarray(batch.starts))
    is_token = torch.tensor(np.arange(lengths.max()) < lengths[:, None]).cuda()

    def padded(packed: Any) -> Any:
        whole = torch.zeros((*is_token.shape, *packed.shape[1:]), dtype=torch.float16).cuda()
        whole[is_token] = torch.tensor(packed).cuda()
        return whole.transpose(1, 2)

    run = partial(torch.nn.functional.scaled_dot_product_attention, *map(padded, batch[:3]), is_causal=True)
    return run, lambda found: found.transpose(1, 2)[is_token]


def _variable_length(torch: Any, batch: attention.Batch) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    q, k, v, starts = (torch.tensor(each).cuda() for each in batch)
    longest, flash = int(np.diff(np.asarray(batch.starts)).max()), torch.ops.aten._flash_attention_forward
    return partial(flash, q, k, v, starts, starts, longest, longest, 0.0, True, False), lambda found: found[0]


def _attention(sequences: int, longest: int, heads: int, size: int) -> Workload:
    problem = functools.cache(partial(attention.random_problem, sequences, longest, heads, size))
    expected = functools.cache(lambda: attention.with_numpy(problem()))  # compiling ahead has no use for it

    def prepare(executor: va.Executor) -> Prepared:
        batch = problem()
        out = executor.zeros(batch.queries.shape, va.f16)

        def with_torch(form: Callable[..., Any], cleanup: ExitStack) -> Prepared:
            launch, packed = form(torch := cuda.torch(executor), batch)
            run = partial(cuda.finished, torch, launch)
            return Prepared(run, lambda found: attention.agrees(packed(found).cpu().numpy(), expected()))

        return Prepared(
            attention.attend(
                attention.Batch(*(executor.array(np.asarray(each)) for each in batch)), out, size
            ),
            lambda _: attention.agrees(out.numpy(), expected()),
            reset=filling(out, 9),
            peers=[
                Peer("PyTorch, padded", partial(with_torch, _padded)),
                Peer("PyTorch, variable-length flash", partial(with_torch, _variable_length)),
            ],
        )

    return Workload(f"f16 attention, {sequences} sequences", prepare)


def _mixture(count: int, width: int, hidden: int, tokens: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        layer, x = experts_f16.random_problem(count, width, hidden, tokens)
        y, expected = executor.zeros(x.shape, va.f16), experts_f16.with_numpy(layer, x)
        resident = experts_f16.Layer(*(executor.array(np.asarray(each)) for each in layer))

        def with_torch(form: Callable[[TorchExperts], Any], cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            run = partial(cuda.finished, torch, partial(form, TorchExperts(torch, layer, x)))
            # Its scores are rounded to f16, so a few tokens choose another expert.
            return Prepared(run, lambda found: experts_f16.agreeing(found.cpu().numpy(), expected) > 0.97)

        return Prepared(
            experts_f16.mixture(
                resident, experts_f16.new_work(executor.zeros, layer, tokens), executor.array(x), y
            ),
            lambda _: experts_f16.agreeing(y.numpy(), expected) == 1,
            reset=filling(y, 9),
            peers=[Peer(name, partial(with_torch, form)) for name, form in TorchExperts.forms().items()],
        )

    return Workload(f"f16 experts: {count}, {tokens} tokens", prepare)


def _transformers_model(torch: Any, config: Config, tensors: Mapping[str, NDArray[Any]]) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise Unavailable("transformers is not installed") from error
    settings = transformers.LlamaConfig(
        num_hidden_layers=config.layers,
        hidden_size=config.width,
        intermediate_size=config.hidden,
        num_attention_heads=config.heads,
        num_key_value_heads=config.shared_heads,
        head_dim=config.head_size,
        vocab_size=config.vocabulary,
        rms_norm_eps=config.epsilon,
        tie_word_embeddings=config.is_tied,
        eos_token_id=None,
    )
    weights = {name: torch.tensor(each.view(np.int16)).view(torch.bfloat16) for name, each in tensors.items()}
    model = transformers.LlamaForCausalLM.from_pretrained(
        None, config=settings, state_dict=weights, dtype=torch.bfloat16
    )
    return model.cuda()


def _replies(config: Config, requests: int, prompt_length: int, tokens: int) -> Workload:
    weights = functools.cache(partial(reference.random_tensors, config, va.dtype(va.bf16)))
    prompts = np.random.default_rng(0).integers(config.vocabulary, size=(requests, prompt_length)).tolist()

    @functools.cache
    def is_greedy(request: int, reply: tuple[int, ...]) -> bool:
        return reference.shortfall(config, weights(), prompts[request], reply) < _ROUNDED_LOGITS

    def figures(seconds: float) -> dict[str, float]:
        return {"ms a token": 1000 * seconds / tokens, "tokens/s": requests * tokens / seconds}

    def prepare(executor: va.Executor) -> Prepared:
        model = Model(executor, config, weights(), rounds=True)

        def run() -> list[list[int]]:
            replies: list[list[int]] = [[] for _ in prompts]
            for request, token, _ in model.generate(prompts, tokens, batch=requests):
                replies[request].append(token)
            return replies

        def is_right(replies: list[list[int]]) -> bool:
            ends = (is_greedy(request, tuple(replies[request])) for request in (0, requests - 1))
            return all(len(each) == tokens for each in replies) and all(ends)

        def with_transformers(cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            peer, given = _transformers_model(torch, config, weights()), torch.tensor(prompts).cuda()
            generate = partial(  # with a static cache, it compiles its steps
                peer.generate,
                given,
                attention_mask=torch.ones_like(given),
                max_new_tokens=tokens,
                do_sample=False,
                cache_implementation="static",
            )
            generate()  # it records its CUDA graphs only in the next call
            return Prepared(lambda: generate()[:, prompt_length:].tolist(), is_right, figures)

        return Prepared(run, is_right, figures, peers=[Peer("transformers, compiled", with_transformers)])

    return Workload(f"bf16 Llama, {requests} at once", prepare, family="Llama")


def workloads(*, quick: bool) -> list[Workload]:
    if quick:
        return [_product(24), _attention(2, 20, 1, 16), _mixture(3, 16, 8, 7), _replies(_TINY, 2, 2, 2)]
    return [
        _product(4096),
        _attention(256, 2048, 8, 64),
        _mixture(64, 1024, 512, 1024),
        *(_replies(_LLAMA_3_2_1B, requests, 32, 128) for requests in (1, 16)),
    ]
