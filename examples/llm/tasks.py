"""The model and its serving loop, as tasks. Each step of a layer is a phase.

A *step* takes some tokens through all layers, each as a *row* of the activations. They are the newest token of each
reply and as much of the waiting prompts as there is room for. A request keeps its keys and values in a *slot*.
"""

import enum
import math
from typing import Any, NamedTuple

import vkasync as va
from examples.llm.config import Config
from examples.llm.sampling import GROUP, Sampling, find_peak, sample

tile = va.tile
TASKS = 1024  # about as many subgroup tasks as a large GPU runs at once
PARTS = 8  # the most into which a product's sums are cut


class Request(NamedTuple):
    number: int
    prompt_length: int
    most_tokens: int
    sampling: Sampling


class Token(NamedTuple):
    request: int
    token: int
    is_last: bool


class Sequence(NamedTuple):
    request: Request
    slot: int
    length: int  # of the prompt and the reply so far
    cached: int  # how many of those tokens have been through the layers


class Use(enum.Enum):
    """Of a product."""

    SET = enum.auto()
    ADD = enum.auto()
    GATE = enum.auto()  # the first half gates the second, which gives the hidden units


def partner(output: int, outputs: int) -> int:
    """In the second half. The middle one of an odd number is in two pairs."""
    return output + outputs // 2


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


@va.task(scope="subgroup")
async def extend(
    batch: va.Array[Sequence],
    history: va.Array2[int],
    logits: va.Array[va.f32],
    peaks: va.Array[va.f32],
    vocabulary: int,
    number: int,
) -> None:
    request, slot, length, cached = batch[number]
    if cached == length:
        history[slot, length] = sample(logits, peaks, vocabulary, request.sampling, length)
        batch[number] = Sequence(request, slot, length + 1, cached)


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
        hidden: va.Array2[Activation]
        logits: va.Array2[va.f32]  # these two have rows that are padded to a multiple of 16
        peaks: va.Array2[va.f32]  # the greatest logit of each group
        parts: va.Array[va.f32]  # of a product's sums

    class Output(NamedTuple):
        """Where a product goes. Outputs come in pairs, one from each half, since a gate needs its partner."""

        use: Use
        y: va.Array2[va.f32]
        hidden: va.Array2[Activation]

        def start(self, row: int, i: int, j: int) -> tuple[float, float]:
            return (self.y[row, i], self.y[row, j]) if self.use is Use.ADD else (0.0, 0.0)

        def finish(self, row: int, i: int, j: int, a: float, b: float) -> None:
            if self.use is Use.GATE:
                self.hidden[row, i] = a / (1 + math.exp(-a)) * b
            else:
                self.y[row, i], self.y[row, j] = a, b

    @va.task(scope="subgroup")
    async def multiply_row(
        x: va.Array[Activation], w: va.Array2[Weight], out: Output, start: int, stop: int
    ) -> None:
        for i in range(start, stop):
            j = partner(i, len(w))
            a, b = out.start(0, i, j)
            for k in pieces(x):
                given, first, second = piece(x, k), piece(w[i], k), piece(w[j], k)
                a, b = a + (given * first).sum(), b + (given * second).sum()
            out.finish(0, i, j, a, b)

    @va.task(scope="subgroup")
    async def multiply_block(
        x: va.Array2[Activation], w: va.Array2[Weight], parts: va.Array3[va.f32], number: int
    ) -> None:
        """One of the parts into which the sums of 16 by 16 outputs are cut."""
        (block, part), down = divmod(number, len(parts)), -(-len(x) // 16)
        i, j, total = block % down * 16, block // down * 16, tile.zeros(va.f32, (16, 16))
        for k in range(part * depth(), x.shape[1], len(parts) * depth()):
            total += tile.load(x, (i, k), (16, depth())) @ tile.load(w, (j, k), (16, depth())).T
        tile.store(parts[part], (i, j), total)

    @va.task
    async def add_parts(parts: va.Array3[va.f32], out: Output, row: int, i: int) -> None:
        j = partner(i, parts.shape[2])
        a, b = out.start(row, i, j)
        for part in range(PARTS):
            if part < len(parts):
                a, b = a + parts[part, row, i], b + parts[part, row, j]
        out.finish(row, i, j, a, b)

    @va.task
    async def linear(
        m: Memory, x: va.Array2[Activation], w: va.Array2[Weight], use: Use, y: va.Array2[va.f32]
    ) -> None:
        """Computes `x @ w.T`. Whole blocks of 16 by 16 outputs would often be too few to fill a GPU."""
        out, pairs = Output(use, y, m.hidden), -(-len(w) // 2)
        if len(x) == 1:
            some = max(-(-pairs // TASKS), 2 // len(pieces(x[0])))
            await va.each(multiply_row(x[0], w, out, i, min(i + some, pairs)) for i in range(0, pairs, some))
            return
        blocks = -(-len(x) // 16) * -(-len(w) // 16)
        count = max(min(TASKS // 2 // blocks, PARTS), 1)  # the other workers get ready to add the parts
        is_whole = count == 1 and use is Use.SET
        shape = count, len(x), y.shape[1] if is_whole else len(w)
        parts = (y.reshape(-1) if is_whole else m.parts)[: math.prod(shape)].reshape(shape)
        await va.each(multiply_block(x, w, parts, n) for n in range(count * blocks))
        if not is_whole:
            await va.each(add_parts(parts, out, n // pairs, n % pairs) for n in range(len(x) * pairs))

    @va.task(scope="subgroup")
    async def normalize_part(
        x: va.Array[va.f32], gains: va.Array[va.f32], y: va.Array[Activation], at: int
    ) -> None:
        own = tile.load(x.reshape(-1, 16), (at, 0), (16, 16))
        gain = tile.load(gains.reshape(-1, 16), (at, 0), (16, 16))
        squares = 0.0
        for k in pieces(x):
            whole = piece(x, k)
            squares += (whole * whole).sum()
        scale = 1 / math.sqrt(squares / len(x) + config.epsilon)
        tile.store(y.reshape(-1, 16), (at, 0), own * scale * gain)

    @va.task
    async def normalize(m: Memory, gains: va.Array[va.f32], n: int, takes_last: va.Const[bool]) -> None:
        """The first `n` rows, or else the last row of each of `n` sequences."""

        async def part_of(row: int, part: int) -> None:
            await normalize_part(
                m.stream[m.last_rows[row] if takes_last else row], gains, m.normed[row], part * 16
            )

        await va.each(part_of(i % n, i // n) for i in range(n * -(-config.width // 256)))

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
        at: va.Array[tuple[int, int]],
        start: int,
    ) -> None:
        """16 numbers of one query's result. Each row of the tiles has a softmax of its own until the end."""
        (slot, position), (head, column) = at[0], divmod(start, size)
        own = slot * 2 * shared_heads + head // (heads // shared_heads)
        keys, values = cache[own, : position + 1], cache[own + shared_heads, : position + 1]
        query, numbers = tile.load(x, (0, head * size), (1, size)) * size**-0.5, tile.indices((16, 1))[0]
        top, weight = tile.full(va.f32, (16, 1), -3e38), tile.zeros(va.f32, (16, 1))
        total = tile.zeros(va.f32, (16, 16))
        for first in range(0, len(keys), 16):
            key, value = (
                tile.load(keys, (first, 0), (16, size)),
                tile.load(values, (first, column), (16, 16)),
            )
            scores = tile.map(lambda s, n: s if n < len(keys) else -math.inf, key @ query.T, numbers + first)
            new_top = tile.map(max, top, scores)
            shares, fading = tile.map(math.exp, scores - new_top), tile.map(math.exp, top - new_top)
            top, weight, total = new_top, weight * fading + shares, total * fading + shares * value
        shares = tile.map(math.exp, top - top.max())
        tile.store(y, (0, start), (total * shares).sum(0) * (1 / (weight * shares).sum()))

    @va.task
    async def forward(w: Weights, m: Memory, n: int) -> None:
        """Takes `n` rows through the layers."""
        width, strips, pairs = config.width, heads * size // 16, (heads + 2 * shared_heads) * size // 2
        await va.each(embed(w, m, i // width, i % width) for i in range(n * width))
        for layer in range(config.layers):
            cache = m.cache[layer]
            await normalize(m, w.norms[2 * layer], n, False)
            await linear(m, m.normed[:n], w.queries_keys_values[layer], Use.SET, m.projected)
            await va.each(
                rotate(w.turns, cache, m.projected[i // pairs], m.rows[i // pairs], i % pairs)
                for i in range(n * pairs)
            )
            await va.each(
                attend(
                    cache,
                    m.projected[i // strips],
                    m.attended[i // strips],
                    m.rows[i // strips :],
                    i % strips * 16,
                )
                for i in range(n * strips)
            )
            await linear(m, m.attended[:n], w.attended[layer], Use.ADD, m.stream)
            await normalize(m, w.norms[2 * layer + 1], n, False)
            await linear(m, m.normed[:n], w.gate_and_up[layer], Use.GATE, m.stream)
            await linear(m, m.hidden[:n], w.down[layer], Use.ADD, m.stream)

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
            await normalize(m, w.norms[-1], len(batch), True)
            await linear(m, m.normed[: len(batch)], w.unembedding, Use.SET, m.logits)
            words, groups = config.vocabulary, -(-config.vocabulary // GROUP)
            await va.each(
                find_peak(m.logits[i // groups], m.peaks[i // groups], words, i % groups)
                for i in range(len(batch) * groups)
            )
            await va.each(
                extend(batch, m.history, m.logits[b], m.peaks[b], words, b) for b in range(len(batch))
            )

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
