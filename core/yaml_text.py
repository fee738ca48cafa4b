"""YAML as people type it: every scalar stays text, and the key that takes it decides its type.

So `1e-3` is a number where a number is wanted, `no` is a name where a name is, and `010` is ten.
"""

from typing import Any

import yaml

from privtune.core.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 200_000
"""An alias counts each time that it is used, so a small file cannot expand without limit."""


class Text(str):
    """A scalar, with the file and line where it was written."""

    where: str


def located(value: object, otherwise: str) -> str:
    """Return the file and line that `value` came from, or `otherwise`."""
    return value.where if isinstance(value, Text) else otherwise


def fold(key: object) -> str:
    """Return the standard spelling of a key: `Batch-Size` becomes `batch_size`."""
    return "_".join(str(key).casefold().replace("-", " ").split())


def parse(text: str, source: str) -> Any:
    """Return nested dicts and lists of `Text`, or None for an empty document."""
    # YAML forbids tabs as indentation, and text from a web page brings non-breaking spaces.
    text = text.expandtabs(4).replace("\xa0", " ")

    loader = None
    try:
        loader = _Loader(text, source)
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        where = loader.where(error.problem_mark) if loader else source
        raise InputError(f"{where}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: not valid YAML: it has control characters.") from None
    return None if root is None else loader.to_python(root)


class _Loader(yaml.BaseLoader):
    """Reads one document, within the limits on its depth and its size."""

    def __init__(self, text: str, source: str) -> None:
        super().__init__(text)
        self._source = source
        self._has_lines = "\n" in text
        self._depth = 0
        self._value_count = 0

    def where(self, mark: Any) -> str:
        return f"{self._source}, line {mark.line + 1}" if self._has_lines else self._source

    def compose_node(self, parent: Any, index: Any) -> Any:
        # PyYAML recurses here, and would otherwise run out of stack on a deep document.
        self._depth += 1
        self._check_depth(self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def to_python(self, node: yaml.Node, depth: int = 1) -> Any:
        self._check_depth(depth)
        self._value_count += 1
        if self._value_count > MAX_VALUES:
            raise InputError(f"{self._source}: more than the limit of {MAX_VALUES:,} values.")

        if isinstance(node, yaml.SequenceNode):
            return [self.to_python(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        text = Text(node.value)
        text.where = self.where(node.start_mark)
        return text

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[Text, Any]:
        # Both are indexed by the standard spelling, and keep the key as it was typed.
        merged: dict[str, tuple[Text, Any]] = {}
        own: dict[str, tuple[Text, Any]] = {}

        for key_node, value_node in node.value:
            key = self.to_python(key_node, depth + 1)
            value = self.to_python(value_node, depth + 1)
            if not isinstance(key, Text):
                raise InputError(f"{self.where(key_node.start_mark)}: a key must be a name.")

            bases = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(base, dict) for base in bases):
                # YAML's merge key copies other mappings in. The first of them has priority.
                for base in reversed(bases):
                    merged |= {fold(name): (name, item) for name, item in base.items()}
            elif fold(key) in own:
                raise InputError(f"{key.where}: the key {str(key)!r} is given twice.")
            else:
                own[fold(key)] = (key, value)

        return dict((merged | own).values())

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"{self._source}: nested deeper than the limit of {MAX_DEPTH} levels.")
