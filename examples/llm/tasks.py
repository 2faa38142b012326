"""The model and its serving loop, as tasks. Each step of a layer is one phase.

A *step* takes some tokens through all layers, each as a *row* of the activations. They are the newest token of each
reply and as much of the waiting prompts as there is room for. A request keeps its keys and values in a *slot*.
"""

import math
from typing import Any, NamedTuple

import vkasync as va
from examples.llm.config import Config

tile = va.tile


class Request(NamedTuple):
    number: int
    prompt_length: int
    most_tokens: int
    top_k: int  # 1 is greedy
    temperature: va.f32
    seed: int


class Token(NamedTuple):
    request: int
    token: int
    is_last: bool


class Sequence(NamedTuple):
    request: Request
    slot: int
    length: int  # of the prompt and the reply so far
    cached: int  # how many of those tokens have been through the layers


def depth() -> int:
    """How far a product goes at a time: wider subgroups can have more loads in flight."""
    return min(4 * va.subgroup.size, 256)


def piece(vector: va.Array[Any], number: int) -> va.Tile:
    """A long vector is read as rows of 16, so that all lanes share the work."""
    return tile.load(vector.reshape(-1, 16), (number * depth(), 0), (depth(), 16))


def pieces(vector: va.Array[Any]) -> range:
    return range(-(-len(vector) // (16 * depth())))


@va.task
async def admit(
    prompts: va.Channel[tuple[Request, int]],
    history: va.Array2[int],
    free: va.Channel[int],
    ready: va.Channel[Sequence],
) -> None:
    """The host sends one prompt after another, a token at a time."""
    slot, length = 0, 0
    async for request, token in prompts:
        if length == 0:
            slot = await free.recv()
        history[slot, length] = token
        length += 1
        if length == request.prompt_length:
            await ready.send(Sequence(request, slot, length, 0))
            length = 0
    ready.close()


@va.task
async def ranked_below(logits: va.Array[va.f32], token: int, bound: tuple[float, int]) -> tuple[float, int]:
    """Of tokens with the same logit, the first ranks highest."""
    rank = logits[token], -token
    return rank if rank < bound else (-math.inf, 0)


@va.task
async def sample(logits: va.Array[va.f32], request: Request, position: int) -> int:
    """Goes through the likeliest tokens in turn. The best after adding Gumbel noise is a draw from their softmax."""
    rank, best, chosen = (math.inf, 1), -math.inf, 0
    for turn in range(min(request.top_k, len(logits))):
        rank = await va.reduce(
            max, (ranked_below(logits, i, rank) for i in range(len(logits))), (-math.inf, 0)
        )
        noise = -math.log(-math.log(va.random_f32(request.seed, (position, turn))))
        score = rank[0] + request.temperature * noise
        if turn == 0 or score > best:
            best, chosen = score, -rank[1]
    return chosen


def program(config: Config, weight_type: type, activation_type: type) -> tuple[Any, Any, Any]:
    """Gives the task `serve`, and the classes of its first two arguments, for a model's sizes and types."""
    heads, shared_heads, size = config.heads, config.shared_heads, config.head_size
    Weight: Any = weight_type
    Activation: Any = activation_type

    class Weights(NamedTuple):
        """A matrix has a row for each output, and all but the first two have one matrix for each layer."""

        embedding: va.Array2[Weight]
        unembedding: va.Array2[Weight]
        queries_keys_values: va.Array3[Weight]
        attended: va.Array3[Weight]
        gate_and_up: va.Array3[Weight]
        down: va.Array3[Weight]
        norms: va.Array2[va.f32]  # two for each layer, and a last one
        turns: va.Array3[va.f32]  # the cosines and the sines, by position and frequency

    class Memory(NamedTuple):
        batch: va.Array[Sequence]
        last_rows: va.Array[int]  # of each of those, in this step
        history: va.Array2[int]  # each slot's tokens
        cache: va.Array4[Activation]  # by layer; slot, key or value, and head; position
        rows: va.Array[tuple[int, int]]  # the slot and the position of each
        stream: va.Array2[va.f32]  # the residual stream, which the layers add to
        normed: va.Array2[Activation]
        projected: va.Array2[va.f32]  # the queries, keys and values
        attended: va.Array2[Activation]
        gate_and_up: va.Array2[va.f32]
        hidden: va.Array2[Activation]
        logits: va.Array2[va.f32]

    @va.task(scope="subgroup")
    async def multiply_row(
        x: va.Array[Activation], w: va.Array2[Weight], y: va.Array[va.f32], adds: bool
    ) -> None:
        for j in range(len(w)):
            total = tile.zeros(va.f32, (depth(), 1))
            for k in pieces(x):
                total += (piece(x, k) * piece(w[j], k)).sum(1)
            y[j] = total.sum() + (y[j] if adds else 0.0)

    @va.task(scope="subgroup")
    async def multiply_block(
        x: va.Array2[Activation], w: va.Array2[Weight], y: va.Array2[va.f32], i: int, j: int, adds: bool
    ) -> None:
        total = tile.load(y, (i, j), (16, 16)) if adds else tile.zeros(va.f32, (16, 16))
        for k in range(0, x.shape[1], depth()):
            total += tile.load(x, (i, k), (16, depth())) @ tile.load(w, (j, k), (16, depth())).T
        tile.store(y, (i, j), total)

    @va.task
    async def linear(
        x: va.Array2[Activation], w: va.Array2[Weight], y: va.Array2[va.f32], adds: bool
    ) -> None:
        """Sets `y` to `x @ w.T`, or adds that. For one row, blocks of 16 outputs would be too few to fill a GPU."""
        if len(x) == 1:
            some = -(-len(w) // 2048)  # about as many tasks as a large GPU runs at once
            await va.each(
                multiply_row(x[0], w[j : j + some], y[0, j : j + some], adds) for j in range(0, len(w), some)
            )
        else:
            down, across = -(-len(x) // 16), -(-len(w) // 16)
            await va.each(
                multiply_block(x, w, y, n % down * 16, n // down * 16, adds) for n in range(down * across)
            )

    @va.task(scope="subgroup")
    async def normalize(x: va.Array[va.f32], gains: va.Array[va.f32], y: va.Array[Activation]) -> None:
        squares = 0.0
        for k in pieces(x):
            squares += (piece(x, k) ** 2).sum()
        scale = 1 / math.sqrt(squares / len(x) + config.epsilon)
        for k in pieces(x):
            tile.store(y.reshape(-1, 16), (k * depth(), 0), piece(x, k) * scale * piece(gains, k))

    @va.task
    async def embed(w: Weights, m: Memory, row: int, i: int) -> None:
        m.stream[row, i] = w.embedding[m.history[m.rows[row]], i]

    @va.task
    async def rotate(
        turns: va.Array3[va.f32],
        cache: va.Array3[Activation],
        x: va.Array[va.f32],
        at: tuple[int, int],
        pair: int,
    ) -> None:
        """Turns a pair of a query's or a key's numbers by their position. Keys and values go to the cache."""
        (slot, position), (head, i) = at, divmod(pair, size // 2)
        a, b = x[head * size + i], x[head * size + i + size // 2]
        if head < heads + shared_heads:
            cosine, sine = turns[0, position, i], turns[1, position, i]
            a, b = a * cosine - b * sine, b * cosine + a * sine
        if head < heads:
            x[head * size + i], x[head * size + i + size // 2] = a, b
        else:
            kept = cache[slot * 2 * shared_heads + head - heads, position]
            kept[i], kept[i + size // 2] = a, b

    @va.task(scope="subgroup")
    async def attend(
        cache: va.Array3[Activation],
        x: va.Array[va.f32],
        y: va.Array[Activation],
        at: tuple[int, int],
        head: int,
    ) -> None:
        """One query over the keys up to its own, with a softmax that is rescaled as its greatest score grows."""
        slot, position = at
        own = slot * 2 * shared_heads + head // (heads // shared_heads)
        keys, values = cache[own, : position + 1], cache[own + shared_heads, : position + 1]
        query, numbers = tile.load(x, (0, head * size), (1, size)) * size**-0.5, tile.indices((16, 1))[0]
        top, weight, total = -math.inf, 0.0, tile.zeros(va.f32, (16, size))
        for first in range(0, len(keys), 16):
            products = tile.load(keys, (first, 0), (16, size)) @ query.T
            scores = tile.map(lambda s, n: s if n < len(keys) else -math.inf, products, numbers + first)
            new_top = max(top, scores.max())
            shares, fading = tile.map(math.exp, scores - new_top), math.exp(top - new_top)
            total = total * fading + shares * tile.load(values, (first, 0), (16, size))
            top, weight = new_top, weight * fading + shares.sum()
        tile.store(y, (0, head * size), total.sum(0) * (1 / weight))

    @va.task
    async def activate(x: va.Array[va.f32], y: va.Array[Activation], i: int) -> None:
        y[i] = x[i] / (1 + math.exp(-x[i])) * x[len(y) + i]

    @va.task
    async def forward(w: Weights, m: Memory, n: int) -> None:
        """Takes `n` rows through the layers."""
        width, hidden, pairs = config.width, config.hidden, (heads + 2 * shared_heads) * size // 2
        await va.each(embed(w, m, i // width, i % width) for i in range(n * width))
        for layer in range(config.layers):
            cache = m.cache[layer]
            await va.each(normalize(m.stream[r], w.norms[2 * layer], m.normed[r]) for r in range(n))
            await linear(m.normed[:n], w.queries_keys_values[layer], m.projected[:n], False)
            await va.each(
                rotate(w.turns, cache, m.projected[i // pairs], m.rows[i // pairs], i % pairs)
                for i in range(n * pairs)
            )
            await va.each(
                attend(cache, m.projected[i // heads], m.attended[i // heads], m.rows[i // heads], i % heads)
                for i in range(n * heads)
            )
            await linear(m.attended[:n], w.attended[layer], m.stream[:n], True)
            await va.each(normalize(m.stream[r], w.norms[2 * layer + 1], m.normed[r]) for r in range(n))
            await linear(m.normed[:n], w.gate_and_up[layer], m.gate_and_up[:n], False)
            await va.each(
                activate(m.gate_and_up[i // hidden], m.hidden[i // hidden], i % hidden)
                for i in range(n * hidden)
            )
            await linear(m.hidden[:n], w.down[layer], m.stream[:n], True)

    @va.task
    async def extend(m: Memory, number: int) -> None:
        request, slot, length, cached = m.batch[number]
        if cached == length:
            m.history[slot, length] = await sample(m.logits[number], request, length)
            m.batch[number] = Sequence(request, slot, length + 1, cached)

    @va.task
    async def step(w: Weights, m: Memory, batch: va.Array[Sequence]) -> None:
        """Each sequence gets at least one row. One whose last token is among them gets a new token."""
        n, extends = 0, False
        for number, (request, slot, length, cached) in enumerate(batch):
            count = min(length - cached, len(m.rows) - n - (len(batch) - 1 - number))
            for offset in range(count):
                m.rows[n + offset] = slot, cached + offset
            n, extends = n + count, extends or cached + count == length
            batch[number], m.last_rows[number] = Sequence(request, slot, length, cached + count), n - 1
        await forward(w, m, n)
        if extends:
            await va.each(
                normalize(m.stream[m.last_rows[b]], w.norms[-1], m.normed[b]) for b in range(len(batch))
            )
            await linear(m.normed[: len(batch)], w.unembedding, m.logits[: len(batch)], False)
            await va.each(extend(m, number) for number in range(len(batch)))

    @va.task
    async def run_batch(
        w: Weights, m: Memory, ready: va.Channel[Sequence], free: va.Channel[int], replies: va.Channel[Token]
    ) -> None:
        """Sequences join and leave between steps. It waits for one only when the batch is empty."""
        async for first in ready:
            m.batch[0], count = first, 1
            while count:
                for _ in range(len(ready)):
                    m.batch[count] = await ready.recv()
                    count += 1
                await step(w, m, m.batch[:count])
                for number in reversed(range(count)):
                    request, slot, length, cached = m.batch[number]
                    if cached < request.prompt_length:
                        continue
                    token = m.history[slot, length - 1]
                    is_last = token in config.stops or length - request.prompt_length == request.most_tokens
                    await replies.send(Token(request.number, token, is_last))
                    if is_last:
                        await free.send(slot)
                        count -= 1
                        m.batch[number] = m.batch[count]

    @va.task
    async def serve(
        w: Weights, m: Memory, prompts: va.Channel[tuple[Request, int]], replies: va.Channel[Token]
    ) -> None:
        """Runs until `prompts` is closed and all are answered."""
        free, ready = va.Channel[int](len(m.batch)), va.Channel[Sequence](len(m.batch))
        for slot in range(len(m.batch)):
            await free.send(slot)
        await va.join(admit(prompts, m.history, free, ready), run_batch(w, m, ready, free, replies))
        replies.close()

    return serve, Weights, Memory
