"""Turning the flags and commands in a message into Python's arguments and functions."""

import re
from collections.abc import Mapping
from os import PathLike
from typing import Any

_ARGUMENTS = {"set": "overrides", "with": "extras", "from": "source"}
"""The arguments whose name is not their flag's."""
_FUNCTIONS = {"data import": "import_tables", "data fetch": "fetch_dataset"}
_FLAGS_OF_OTHER_PROGRAMS = ("num-gpus", "force-reinstall", "no-deps")
_WORDS_THAT_ARE_VALUES = {
    *("none", "default", "coco", "image", "imagenet", "regions", "pixels"),
    *("space", "comma", "semicolon", "bar", "tab", "newline", "hashtag", "brackets"),
}

_FLAG = (
    r"(?<![^\s(`])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w/])"
    r"(?: (?P<value>'[^']*'|\"[^\"]*\"|(?!--)[^\s`]*[^\s`.,:;)])(?P<colon>(?=: ))?)?"
)
_COMMAND = r"`(?=privtune |data )(?:privtune )?(?P<command>(?:data )?\w+) (?P<rest>[^`]*--[^`]*)`"


def as_arguments(message: str, given: Mapping[str, Any]) -> str:
    """Return `message` with `--folds 5` as `folds=5`, and with each command as a call.

    Args:
        given: the caller's arguments. Text of theirs that looks like a flag stays as it is.
    """
    texts = [str(value) for value in given.values() if isinstance(value, str | PathLike)]

    def replace(match: re.Match[str]) -> str:
        if match["command"]:
            return f"`{_call(match['command'], match['rest'])}`"
        flag, word = match["flag"], match["value"]
        if flag in _FLAGS_OF_OTHER_PROGRAMS or any(f"--{flag}" in text for text in texts):
            return match[0]
        if word and (match["colon"] is not None or word in texts or _is_value(word)):
            return _argument(flag, word)
        quote = "" if message[: match.start()].endswith("`") else "`"
        return f"{quote}{_argument(flag, None)}{quote}" + (f" {word}" if word else "")

    return re.sub(f"{_COMMAND}|{_FLAG}", replace, message)


def _is_value(word: str) -> bool:
    """Tell a flag's value from the next word of the sentence."""
    return word in _WORDS_THAT_ARE_VALUES or not re.fullmatch("[a-z]+", word)


def _call(command: str, rest: str) -> str:
    arguments = [_literal(word) for word in rest.partition("--")[0].split()]
    for match in re.finditer(_FLAG, rest):
        arguments.append(_argument(match["flag"], match["value"] or "..."))
    return f"{_FUNCTIONS.get(command, command)}({', '.join(arguments)})"


def _argument(flag: str, word: str | None) -> str:
    name = _ARGUMENTS.get(flag, flag.replace("-", "_"))
    if flag.endswith("-column"):
        value = _literal(word or "...")
        return f"columns={{{flag.removesuffix('-column')!r}: {value}}}"
    if word is None:
        return name
    if flag == "set":
        key, _, value = word.strip('"').partition("=")
        return f"{name}={{{key!r}: {value}}}" if value else f"{name}[{key!r}]"
    if flag == "source" and "=" in word:
        source, _, file = word.partition("=")
        return f"sources={{{source!r}: {_literal(file)}}}"
    if flag == "with":
        return f"{name}={word.split(',')}"
    return f"{name}={_literal(word)}"


def _literal(word: str) -> str:
    """Quote a word, unless it is a number, a placeholder such as FILE, or quoted already."""
    is_literal = re.fullmatch(r"""-?[\d.]+(e-?\d+)?|nan|inf|[A-Z]+|['"].*""", word)
    return word if is_literal else repr(word)
