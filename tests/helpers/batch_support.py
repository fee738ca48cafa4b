"""Two things that batch systems and users' folders do to a command."""

from pathlib import Path

_PYTHONS_OWN_MODULES = ("timeit", "statistics", "random", "secrets", "signal")


def write_stray_scripts(folder="."):
    """Write scripts named like Python's modules. Return the file that one of them makes if run."""
    witness = Path(folder, "was-run").absolute()
    script = f"import sys\nprint(__name__, sys.orig_argv, file=open({str(witness)!r}, 'a'))\n"
    for name in _PYTHONS_OWN_MODULES:
        Path(folder, f"{name}.py").write_text(script)
    return witness


def long_folder():
    """Make a folder whose path alone is too long for a socket."""
    folder = Path("scratch", "job " + "1234567890" * 11).absolute()
    folder.mkdir(parents=True)
    return folder
