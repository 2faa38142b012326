"""Reads a model's files, from a folder or from the Hugging Face Hub."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import huggingface_hub
import jinja2.sandbox
import ml_dtypes  # noqa: F401, it teaches NumPy the name that safetensors has for bf16
import safetensors
import tokenizers
from huggingface_hub.errors import EntryNotFoundError
from numpy.typing import NDArray

from examples.llm.config import Config, Unsupported, read_config

_FLOATS = ("F16", "BF16", "F32")


class Files:
    def __init__(self, model: str) -> None:
        self.model = model

    def find(self, name: str) -> Path | None:
        if Path(self.model).is_dir():
            return path if (path := Path(self.model, name)).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.model, name))
        except EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise Unsupported(f"{self.model} is no folder, and the Hub does not give it: {error}") from error

    def path(self, name: str) -> Path:
        if (found := self.find(name)) is None:
            raise Unsupported(f"cannot find {name} of {self.model}")
        return found

    def settings(self, name: str, *, required: bool = False) -> dict[str, Any]:
        path = self.path(name) if required else self.find(name)
        try:
            found = json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise Unsupported(f"{name} is not JSON: {error}") from error
        if not isinstance(found, dict):
            raise Unsupported(f"{name} must hold an object")
        return found

    def config(self) -> Config:
        return read_config(
            self.settings("config.json", required=True), self.settings("generation_config.json")
        )


class Tensors(Mapping[str, NDArray[Any]]):
    """The weights by name, from one file or from shards. Each is read when it is asked for."""

    def __init__(self, files: Files) -> None:
        whole = "model.safetensors"
        shards = {} if files.find(whole) else files.settings(f"{whole}.index.json").get("weight_map", {})
        if not (isinstance(shards, dict) and all(isinstance(each, str) for each in shards.values())):
            raise Unsupported(f"the weight_map of {whole}.index.json must give a file's name for each tensor")
        self._holders: dict[str, Any] = {}
        for name in sorted(set(shards.values())) or [whole]:
            try:
                holder: Any = safetensors.safe_open(files.path(name), "numpy")
            except safetensors.SafetensorError as error:
                raise Unsupported(f"cannot read {name}: {error}") from error
            self._holders |= dict.fromkeys(holder.keys(), holder)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if (kind := self._holders[name].get_slice(name).get_dtype()) not in _FLOATS:
            raise Unsupported(f"{name} is of type {kind}, and weights must be {', '.join(_FLOATS)}")
        tensor: NDArray[Any] = self._holders[name].get_tensor(name)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class Chat:
    """The tokenizer, and the template that makes a prompt the first turn of a conversation."""

    def __init__(self, files: Files) -> None:
        whole = files.settings("tokenizer.json", required=True) | {"truncation": None, "padding": None}
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(whole))
            # Version 1 of the library added this step, and `transformers` still installs version 0.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # the library raises no narrower class
            raise Unsupported(f"cannot read tokenizer.json: {error}") from error
        settings = files.settings("special_tokens_map.json") | files.settings("tokenizer_config.json")
        own_file, self.template = files.find("chat_template.jinja"), settings.get("chat_template")
        if own_file:
            self.template = own_file.read_text(encoding="utf-8")
        elif isinstance(self.template, list):
            self.template = next(
                (
                    each.get("template")
                    for each in self.template
                    if isinstance(each, dict) and each.get("name") == "default"
                ),
                None,
            )
            if self.template is None:
                raise Unsupported("of the chat templates in tokenizer_config.json, none is named default")
        self._special = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def encode(self, prompt: str, *, raw: bool = False) -> list[int]:
        """With `raw`, or with no template, the prompt is a text to go on with."""
        if prompt.encode(errors="replace").decode() != prompt:
            raise Unsupported("the prompt is not valid UTF-8")
        if raw or not self.template:
            return list(map(int, self._tokenizer.encode(prompt).ids))
        # The template comes with the model, so it gets no access to Python.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            text = sandbox.from_string(self.template).render(
                self._special,
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                raise_exception=_raise,
                strftime_now=datetime.now().strftime,
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise Unsupported(f"the chat template fails: {error}; --raw goes without it") from error
        return list(map(int, self._tokenizer.encode(text, add_special_tokens=False).ids))

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))
