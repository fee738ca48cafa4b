"""YAML as people type it: every scalar stays text, and the key that takes it decides its type.

So `1e-3` is a number where a number is wanted, `no` is a name where a name is, and `010` is ten.
"""

from typing import Any

import yaml

from privtune.core.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 200_000
"""With every alias written out."""


class Text(str):
    """A scalar that knows where it was written."""

    where: str


def located(value: object, otherwise: str) -> str:
    """Return the file and line that `value` came from, or `otherwise`."""
    return value.where if isinstance(value, Text) else otherwise


def fold(key: object) -> str:
    """Return a key's one spelling: `Batch-Size` is `batch_size`."""
    return "_".join(str(key).casefold().replace("-", " ").split())


def parse(text: str, source: str) -> Any:
    """Return nested dicts and lists of `Text`, or None for an empty document."""
    loader = None
    try:
        loader = _Loader(text.expandtabs(4).replace("\xa0", " "), source)
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        where = loader.where(error.problem_mark) if loader else source
        raise InputError(f"{where}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: not valid YAML: it has control characters.") from None
    return None if root is None else loader.plain(root)


class _Loader(yaml.BaseLoader):
    def __init__(self, text: str, source: str) -> None:
        super().__init__(text)
        self._source, self._has_lines = source, "\n" in text
        self._depth = self._values = 0

    def where(self, mark: Any) -> str:
        return f"{self._source}, line {mark.line + 1}" if self._has_lines else self._source

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._check_depth(self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def plain(self, node: yaml.Node, depth: int = 1) -> Any:
        self._check_depth(depth)
        self._values += 1
        if self._values > MAX_VALUES:
            raise InputError(f"{self._source}: more than the limit of {MAX_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        text = Text(node.value)
        text.where = self.where(node.start_mark)
        return text

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[Text, Any]:
        inherited: dict[str, tuple[Text, Any]] = {}
        own: dict[str, tuple[Text, Any]] = {}
        for pair in node.value:
            key, value = (self.plain(part, depth + 1) for part in pair)
            if not isinstance(key, Text):
                raise InputError(f"{self.where(pair[0].start_mark)}: a key must be a name.")
            bases = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(base, dict) for base in bases):
                inherited |= {fold(k): (k, v) for base in bases[::-1] for k, v in base.items()}
            elif fold(key) in own:
                raise InputError(f"{key.where}: the key {str(key)!r} is given twice.")
            else:
                own[fold(key)] = key, value
        return dict((inherited | own).values())

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"{self._source}: nested deeper than the limit of {MAX_DEPTH} levels.")
