"""The built-in specs. Each is an ordinary YAML file whose first comment says what it does."""

from pathlib import Path

from privtune.core.errors import InputError, suggest


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def describe(path: Path) -> str:
    """Return the comment on a recipe's first line."""
    first_line = path.read_text(encoding="utf-8").partition("\n")[0]
    return first_line.removeprefix("# ")


def recipe_path(name: str) -> Path:
    known = recipes()
    name = name.casefold().replace("_", "-")
    if name not in known:
        raise InputError(f"{name}: no such recipe. {suggest(name, known)}")
    return known[name]
