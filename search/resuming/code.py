"""The source of a user's own code in a search folder, which must stay what gave its results."""

import ast
import re
from collections.abc import Iterable

from privtune.core.errors import InputError
from privtune.models import user_code, user_files
from privtune.models.own.measures import OwnMeasure
from privtune.results.store.folder import SearchFolder
from privtune.results.store.named_measures import stored_function
from privtune.results.store.records import Record
from privtune.search.spec.space import Space

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def check_code(folder: SearchFolder, space: Space, retry_failed: bool) -> list[Record]:
    """Return the failed runs of the models that the user has mended.

    Every model with a stored run is compared, also one that the last spec left out.

    Args:
        retry_failed: it lets a user mend their own model, as long as none of its runs has a result.

    Raises:
        InputError: a model's stored runs were trained with other code.
    """
    if not space.own_models:
        return []

    changed_files: dict[str, str | None] = {}
    affected = []
    for record in folder.all_records():
        model = record.config["model"]
        if model not in changed_files:
            changed_files[model] = _changed_file(folder, model, space)
        if changed_files[model] and record.status != "skipped":
            affected.append(record)

    for record in affected:
        model = record.config["model"]
        if record.status != "failed":
            raise InputError(
                f"{folder.path}: holds a different search: {changed_files[model]} has changed "
                f"since it trained {model}. Undo the change ({folder.code} has the old code), add "
                "the new version as a class with another name, or choose another --out."
            )
    if affected and not retry_failed:
        file = changed_files[affected[0].config["model"]]
        raise InputError(
            f"{folder.path}: {file} has changed since the search began. Add --retry-failed to "
            "train its runs with the new code."
        )
    return affected


def check_functions(folder: SearchFolder, functions: Iterable[OwnMeasure]) -> None:
    """Refuse a user's measure if some run has a value of another function under its name."""
    for function in functions:
        stored = stored_function(folder, function.name)
        if stored is None or _is_same_function(stored, function):
            continue
        columns = {f"val_{function.name}", f"test_{function.name}"}
        if any(columns & record.score_measures.keys() for record in folder.stored_records()):
            raise InputError(
                f"{folder.path}: the code of the measure {function.name} has changed since it "
                "scored these runs. Give the new version another name in `measures`, which scores "
                f"them without training, or undo the change ({folder.measures / function.name} "
                "has the old code)."
            )


def _is_same_function(old: OwnMeasure, new: OwnMeasure) -> bool:
    new_files = dict(new.code)
    if old.reference != new.reference or bool(old.code) != bool(new.code):
        return False
    return all(
        file in new_files and _is_same_or_extended(file, text, new_files[file])
        for file, text in old.code
    )


def store_code(folder: SearchFolder, space: Space, mended: list[Record]) -> None:
    """Write the source of the user's own models, and forget what any earlier version began."""
    for record in mended:
        folder.remove(record)

    for name, text in space.code:
        file = folder.code / name
        stored = file.read_text(encoding="utf-8") if file.exists() else None
        if stored is not None and not _is_same_or_extended(name, stored, text):
            for checkpoint in folder.checkpoints.glob("*.safetensors"):
                folder.delete(checkpoint)
        if stored != text:
            folder.write(file, text)


def _changed_file(folder: SearchFolder, model: str, space: Space) -> str | None:
    """Return a file of a stored model that the space's own models have in another version."""
    module, is_own, net = model.partition(":")
    if not is_own:
        return None

    stored_files = {
        name: (folder.code / name).read_text(encoding="utf-8")
        for name, _ in user_code.of_model(module, net, [folder.code])
        if (folder.code / name).exists()
    }
    given_files = dict(space.code)
    for name, stored in stored_files.items():
        if name in given_files and not _is_same_or_extended(name, stored, given_files[name]):
            return user_files.original_name(name)

    if model not in space.own_models:
        return None
    # A file that was beside the spec may now come from an installed package, or the reverse.
    its_files = dict(space.own_models[model].code)
    moved = stored_files.keys() - its_files.keys() if stored_files else its_files.keys()
    return min(map(user_files.original_name, moved), default=None)


def _is_same_or_extended(file: str, old: str, new: str) -> bool:
    """Say whether a file is unchanged, or has only gained classes, functions and imports.

    Their names must not occur in the old text, so that the old models cannot be using them. This
    lets a user write a second model into the file of the first.
    """
    if old == new or user_files.is_data(file):
        return old == new

    old_words = set(re.findall(r"\w+", old))
    old_statements = [ast.dump(statement) for statement in ast.parse(old).body]
    kept = []
    has_new_definition = False
    for statement in ast.parse(new).body:
        names = _defined_names(statement)
        if names and old_words.isdisjoint(names):
            has_new_definition |= isinstance(statement, _DEFINITIONS)
        else:
            kept.append(ast.dump(statement))
    return has_new_definition and kept == old_statements


def _defined_names(statement: ast.stmt) -> list[str]:
    """Return the names that a definition or an import binds, or none if that is not plain."""
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    if isinstance(statement, _IMPORTS) and statement.names[0].name != "*":
        return [(alias.asname or alias.name).partition(".")[0] for alias in statement.names]
    return []
