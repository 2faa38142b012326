"""The language model example, on tiny random models in folders like those of the Hub."""

import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import vkasync as va
from examples.llm import __main__ as llm
from examples.llm import reference
from examples.llm.config import read_config
from examples.llm.files import Chat, Files
from examples.llm.sampling import GROUP, Sampling, peak_of, sample

WORDS = ["<s>", "user", "bot", *"abcdefghijklmnopq"]
TEMPLATE = "{{ bos_token }}{% for m in messages %} {{ m.role }} {{ m.content }}{% endfor %} bot"
LLAMA_3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}
SETTINGS = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "vocab_size": len(WORDS),
    "max_position_embeddings": 12,
    "tie_word_embeddings": True,
    "rope_scaling": {"rope_type": "llama3", **LLAMA_3},
}
CONFIG = read_config(SETTINGS, {})
TENSORS = reference.random_tensors(CONFIG, va.dtype(va.bf16))
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(WORDS)}, "unk_token": "q"},
}


def write_model(folder, settings=None, tensors=TENSORS, **files):
    """The weights are in two shards. A file that is None is left out."""
    shards = {name: f"part{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: tensors[name] for name in tensors if shards[name] == shard}, folder / shard)
    usual = {
        "config.json": SETTINGS | (settings or {}),
        "model.safetensors.index.json": {"weight_map": shards},
        "tokenizer.json": TOKENIZER,
        "tokenizer_config.json": {"bos_token": {"content": "<s>"}, "chat_template": TEMPLATE},
    }
    for name, contents in (usual | files).items():
        (folder / name).unlink(missing_ok=True)
        if contents is not None:
            (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    def run(folder, *arguments):
        monkeypatch.setenv("VKASYNC_DEVICE", "python")
        monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "16")
        monkeypatch.setattr(sys, "argv", ["llm", "--model", str(folder), *map(str, arguments)])
        llm.main()
        return capsys.readouterr().out

    return run


def greedy(prompt, count):
    tokens = [WORDS.index(word) for word in prompt.split()]
    for _ in range(count):
        tokens.append(int(reference.logits(CONFIG, TENSORS, tokens)[-1].argmax()))
    return [WORDS[token] for token in tokens[-count:]]


def test_requests_join_and_leave_the_batch(run, tmp_path):
    prompts = ["a b", "c", "d"]
    replies = [greedy(prompt, 3) for prompt in prompts]
    stop = replies[1][0]
    expected = [" ".join(each[: each.index(stop) + 1] if stop in each else each) for each in replies]
    assert len({len(each.split()) for each in expected}) > 1
    write_model(tmp_path, **{"generation_config.json": {"eos_token_id": [WORDS.index(stop)]}})
    output = run(tmp_path, "--raw", "--tokens", 3, "--batch", 2, *(f"--prompt={each}" for each in prompts))
    assert sorted(output.splitlines()) == [f"[{n}] {each}" for n, each in enumerate(expected, 1)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "<s> user a bot"),
        ({"chat_template.jinja": "{{ bos_token }} {{ messages[0].content }} b\n"}, "<s> a b"),
        ({"tokenizer_config.json": {"chat_template": [{"name": "default", "template": "c"}]}}, "c"),
        ({"tokenizer_config.json": None}, "a"),
    ],
)
def test_the_chat_template(tmp_path, files, expected):
    chat = Chat(Files(str(write_model(tmp_path, **files))))
    assert chat.decode(chat.encode("a")) == expected


def test_rope_scaling():
    def frequencies(**settings):
        cosines, sines = read_config(SETTINGS | settings, {}).turns(2)[:, 1]
        return np.arctan2(sines, cosines)

    plain = 10_000 ** -(np.arange(8) / 8)
    assert np.allclose(frequencies(rope_scaling=None), plain)
    assert np.allclose(frequencies(rope_scaling={"type": "linear", "factor": 2}), plain / 2)
    assert np.allclose(frequencies(rope_scaling=None, rope_parameters={"rope_theta": 100}), plain**0.5)
    ramp = (64 * plain[1:3] / (2 * np.pi) - 1) / 3
    assert np.allclose(frequencies() / plain, [1, *(ramp + (1 - ramp) / 8), *[1 / 8] * 5])


NORM = "model.norm.weight"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"settings": {"model_type": "gpt2"}}, "model_type is 'gpt2', and it must be 'llama'"),
        ({"settings": {"attention_bias": True}}, "attention_bias is True"),
        ({"settings": {"rope_scaling": {"type": "yarn"}}}, "rope scaling .*yarn.* is not supported"),
        ({"settings": {"hidden_size": "16"}}, "positive integer for hidden_size"),
        ({"settings": {"head_dim": 8}}, "multiple of 16"),
        (
            {"settings": {"intermediate_size": 32}},
            r"has the shape \(16, 16\), but config.json makes that \(32, 16\)",
        ),
        ({"settings": {"tie_word_embeddings": False}}, "lack lm_head.weight"),
        ({"settings": {"num_hidden_layers": 1}}, "have model.layers.1"),
        ({"settings": {"max_position_embeddings": 5}}, "may take 6 tokens, and this model has room for 5"),
        ({"tensors": TENSORS | {NORM: np.ones(16, np.int8)}}, "is of type I8"),
        ({"config.json": "{"}, "config.json is not JSON"),
        ({"config.json": None}, "cannot find config.json"),
        ({"part1.safetensors": None}, "cannot find part1.safetensors"),
        ({"part1.safetensors": "text"}, "cannot read part1.safetensors"),
        ({"model.safetensors.index.json": None}, "cannot find model.safetensors"),
        ({"model.safetensors.index.json": {"weight_map": [1]}}, "weight_map"),
        ({"tokenizer.json": {}}, "cannot read tokenizer.json"),
        ({"chat_template.jinja": "{{ raise_exception('no users') }}"}, "template fails: no users"),
        ({"chat_template.jinja": " "}, "at least one token"),
    ],
)
def test_what_is_unsupported_gets_a_clear_error(run, tmp_path, changes, message):
    with pytest.raises(SystemExit, match=message):
        run(write_model(tmp_path, **changes), "--prompt", "a", "--tokens", 2)


@va.task(scope="subgroup")
async def draw(logits: va.Array[va.f32], peaks: va.Array[va.f32], words: int, how: Sampling) -> int:
    for group in range(-(-words // GROUP)):
        peaks[group] = peak_of(logits, words, group)[0]
    return sample(logits, peaks, words, how, 1)


def _drawn(ex, logits, how):
    padded = np.pad(logits, (0, -len(logits) % 16), constant_values=9)
    return ex.run(draw(padded, np.full(16, 9, np.float32), len(logits), how))


def test_greedy_sampling_takes_the_first_of_the_likeliest_in_any_group():
    logits = np.full(2 * GROUP + 5, -3, np.float32)
    logits[0] = np.nan
    with va.Executor("python") as ex:
        for token in (2 * GROUP + 4, GROUP + 300, GROUP + 17, 1):
            logits[token] = -1
            assert _drawn(ex, logits, Sampling(1, 1.0, 0)) == token


def test_top_k_draws_from_the_softmax_of_the_likeliest():
    logits, count = np.array([0, 2, -1, 1, 2], np.float32), 300
    with va.Executor("simulator", 8, 1) as ex:
        drawn = [_drawn(ex, logits, Sampling(3, 2.0, seed)) for seed in range(count)]
    odds = np.exp(logits / 2) * (logits >= 1)
    assert set(drawn) == {1, 3, 4} and np.allclose(np.bincount(drawn) / count, odds / odds.sum(), atol=0.07)
