"""Answers prompts with a Llama-family model. Prefill, attention, sampling and batching all run on the device."""

import argparse
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable

import vkasync as va
from examples.llm.config import Unsupported
from examples.llm.model import Model
from examples.llm.tasks import Token


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.llm", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", metavar="NAME_OR_FOLDER")
    add("--prompt", action="append", required=True, metavar="TEXT", help="may be repeated")
    add("--tokens", type=int, default=128, metavar="N", help="the most in a reply (default: %(default)s)")
    add("--batch", type=int, default=16, metavar="N", help="the most requests at once (default: %(default)s)")
    add(
        "--top-k", type=int, default=1, metavar="K", help="draw from the K likeliest tokens (default: greedy)"
    )
    add("--temperature", type=float, default=1, metavar="T", help="for --top-k (default: %(default)s)")
    add("--seed", type=int, default=0, metavar="N", help="for --top-k")
    add("--raw", action="store_true", help="go on with the text, without the chat template")
    add(
        "--half",
        action="store_true",
        help="round activations to the weights' type, which uses the matrix units",
    )
    options = parser.parse_args()
    if min(options.tokens, options.batch, options.top_k) < 1 or not 0 <= options.temperature < math.inf:
        parser.error("--tokens, --batch and --top-k must be at least 1, and --temperature at least 0")
    return options


def _stream(tokens: Iterable[Token], decode: Callable[[list[int]], str]) -> None:
    """Prints one reply as it grows. A character may take several tokens, so an unfinished one is held back."""
    reply, shown = [], 0
    for _, token, is_last in tokens:
        reply.append(token)
        text = decode(reply) if is_last else decode(reply).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="\n" if is_last else "", flush=True)
        shown = max(shown, len(text))


def _print_each(tokens: Iterable[Token], decode: Callable[[list[int]], str]) -> None:
    """Prints each of several replies when it ends, after its prompt's number."""
    replies = defaultdict[int, list[int]](list)
    for request, token, is_last in tokens:
        replies[request].append(token)
        if is_last:
            print(f"[{request + 1}] {decode(replies.pop(request))}", flush=True)


def main() -> None:
    options = _options()
    try:
        from examples.llm.files import Chat, Files, Tensors
    except ModuleNotFoundError as error:
        sys.exit(f"this example needs {error.name}: in the checkout, run pip install '.[llm]'")
    try:
        files = Files(options.model)
        config, chat = files.config(), Chat(files)
        prompts = [chat.encode(prompt, raw=options.raw) for prompt in options.prompt]
        with va.Executor() as ex:
            tokens = Model(ex, config, Tensors(files), rounds=options.half).generate(
                prompts,
                options.tokens,
                batch=options.batch,
                top_k=options.top_k,
                temperature=options.temperature,
                seed=options.seed,
            )
            (_stream if len(prompts) == 1 else _print_each)(tokens, chat.decode)
    except (Unsupported, va.DeviceError, MemoryError) as error:
        sys.exit(f"examples.llm: {error}")


if __name__ == "__main__":
    main()
