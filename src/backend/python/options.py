"""The `engine_options` of a `load` request.

Run as `options.py ENGINE JSON`, it prints why that engine's worker would refuse those options.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from worker import Message

# Turns an option's text into its value, or raises ValueError with what it takes.
Reader = Callable[[str], Any]


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**31):
        raise ValueError("a whole number from 1")
    return int(text)


def folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError("a folder")
    return text


def one_of(values: dict[str, Any]) -> Reader:
    def read(text: str) -> Any:
        if text.lower() not in values:
            raise ValueError("one of " + ", ".join(values))
        return values[text.lower()]

    return read


switch = one_of({"on": True, "off": False, "true": True, "false": False, "1": True, "0": False})


def read_options(setup: Message, engine: str, readers: dict[str, Reader]) -> dict[str, Any]:
    """The value of each option that was given. An option with no reader is refused."""
    values = {}
    for key, text in (setup.get("engine_options") or {}).items():
        if key not in readers:
            known = ", ".join(readers) or "none for it"
            raise ValueError(f'{engine} has no option "{key}"; --engine-option takes {known}')
        try:
            values[key] = readers[key](text)
        except ValueError as wanted:
            raise ValueError(f'{key} cannot be "{text}"; give {wanted}') from None
    return values


def print_refusal(engine: str, options: dict[str, str]) -> None:
    readers = getattr(importlib.import_module(f"{engine}_worker"), "OPTIONS", {})
    try:
        read_options({"engine_options": options}, engine, readers)
    except ValueError as reason:
        print(f"refused: {reason}")


if __name__ == "__main__":
    print_refusal(sys.argv[1], json.loads(sys.argv[2]))
