"""Layers of neural networks, in f32: a mixture of experts, and ResNet-18's 3 by 3 convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import vkasync as va
from benchmarks import cuda, glsl
from benchmarks.workloads import Peer, Prepared, Workload, filling
from examples import experts, winograd

_RESNET_18 = ((56, 64), (28, 128), (14, 256), (7, 512))  # side and channels


class TorchExperts:
    """The usual ways to write the layer. Each includes the routing."""

    def __init__(self, torch: Any, layer: tuple[Any, ...], x: Any) -> None:
        self.torch = torch
        self.router, self.bias, self.up, self.down, self.x = (
            torch.tensor(each).cuda() for each in (*layer, x)
        )
        self.side_by_side = self.up.transpose(0, 1).flatten(1).contiguous()

    @classmethod
    def forms(cls) -> dict[str, Callable[[TorchExperts], Any]]:
        return {
            "PyTorch, dense over all experts": cls.dense,
            "PyTorch, padded batches": cls.padded,
            "PyTorch, a loop over experts": cls.looped,
        }

    def route(self) -> tuple[Any, Any]:
        scores, chosen = self.torch.addmm(self.bias, self.x, self.router).topk(2)
        return scores.softmax(1), chosen

    def dense(self) -> Any:
        """Every token through every expert, mostly with a gate of 0. It needs the fewest launches."""
        (gates, chosen), shape = self.route(), (len(self.x), len(self.bias))
        hidden = (self.x @ self.side_by_side).relu_().view(*shape, -1)
        hidden *= gates.new_zeros(shape).scatter_(1, chosen, gates)[:, :, None]
        return hidden.flatten(1) @ self.down.flatten(0, 1)

    def padded(self) -> Any:
        """Batched products, with every expert padded to the load of the busiest."""
        gates, chosen = self.route()
        places = self.torch.zeros(len(self.x), len(self.bias), dtype=chosen.dtype, device="cuda")
        places = places.scatter_(1, chosen, 1).cumsum(0).gather(1, chosen) - 1
        inputs = self.x.new_zeros(len(self.bias), int(places.max()) + 1, self.x.shape[1])
        inputs[chosen, places] = self.x[:, None]
        return (inputs.bmm(self.up).relu_().bmm(self.down)[chosen, places] * gates[:, :, None]).sum(1)

    def looped(self) -> Any:
        gates, chosen = self.route()
        y, order = self.torch.zeros_like(self.x), chosen.flatten().argsort()
        loads = chosen.flatten().bincount().tolist()
        queues = zip((order // 2).split(loads), gates.view(-1, 1)[order].split(loads), strict=True)
        for expert, (tokens, shares) in enumerate(queues):
            if len(tokens):
                y.index_add_(
                    0, tokens, (self.x[tokens] @ self.up[expert]).relu_() @ self.down[expert] * shares
                )
        return y


def _mixture(count: int, width: int, tokens: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        layer, x = experts.random_problem(count, width, width, tokens)
        y, expected = executor.zeros(x.shape), experts.with_numpy(layer, x)
        resident = experts.Layer(*(executor.array(np.asarray(each)) for each in layer))

        def with_torch(form: Callable[[TorchExperts], Any], cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            run = partial(cuda.finished, torch, partial(form, TorchExperts(torch, layer, x)))
            return Prepared(run, lambda found: experts.agrees(found.cpu().numpy(), expected))

        return Prepared(
            experts.mixture(
                resident, experts.new_queues(executor.zeros, count, tokens), executor.array(x), y
            ),
            lambda _: experts.agrees(y.numpy(), expected),
            reset=filling(y, 1),
            peers=[Peer(name, partial(with_torch, form)) for name, form in TorchExperts.forms().items()],
        )

    return Workload(f"MoE, {count} experts, {tokens} tokens", prepare)


def _three_dispatches(job: winograd.Convolution) -> list[glsl.Dispatch]:
    images, filters, patches, products, output = (each for each in job if isinstance(each, va.DeviceArray))
    side, (_, tiles, channels) = images.shape[1], patches.shape
    flat, blocks = (math.ceil(tiles * channels / 128),), (math.ceil(channels / 64), math.ceil(tiles / 32), 36)
    return [
        glsl.Dispatch(glsl.kernel("winograd_input"), flat, (images, patches, side, tiles, channels)),
        glsl.Dispatch(
            glsl.kernel("winograd_products"), blocks, (patches, filters, products, tiles, channels // 4)
        ),
        glsl.Dispatch(glsl.kernel("winograd_output"), flat, (products, output, side, tiles, channels)),
    ]


def _convolution(batch: int, side: int, channels: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        images, filters = winograd.random_problem(batch, side, channels)
        arrays = [executor.array(np.asarray(each)) for each in winograd.plan(images, filters)]
        job, expected = winograd.Convolution(*arrays), winograd.with_numpy(images, filters)

        def reset() -> None:
            for written in arrays[2:]:
                written[...] = 0

        def by_hand(cleanup: ExitStack) -> Prepared:
            return replace(work, call=glsl.recorded(executor, _three_dispatches(job), cleanup))

        def with_cudnn(cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            x = torch.tensor(images).cuda().permute(0, 3, 1, 2).contiguous()
            weights = torch.tensor(filters).cuda().permute(3, 2, 0, 1).contiguous()
            run = partial(cuda.finished, torch, partial(torch.nn.functional.conv2d, x, weights, padding=1))
            return Prepared(run, lambda y: winograd.agrees(y.permute(0, 2, 3, 1).cpu().numpy(), expected))

        work = Prepared(
            winograd.convolve(job), lambda _: winograd.agrees(arrays[-1].numpy(), expected), reset=reset
        )
        return replace(
            work, peers=[Peer("three GLSL dispatches", by_hand), Peer("cuDNN without TF32", with_cudnn)]
        )

    return Workload(f"Winograd, batch {batch}, {side}x{side}x{channels}", prepare, family="Winograd")


def workloads(*, quick: bool) -> list[Workload]:
    if quick:
        return [_mixture(5, 6, 7), _convolution(1, 5, 4)]
    return [
        _mixture(64, 256, 256),
        *(_convolution(batch, *shape) for batch in (1, 8) for shape in _RESNET_18),
    ]
