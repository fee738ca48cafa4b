import sys
from pathlib import Path

from privtune.features.extraction.networks.shared_install import ultralytics_problem


def test_files_that_another_build_has_replaced_or_removed_are_noticed(monkeypatch):
    assert ultralytics_problem() is None

    for package in ("ultralytics", "cv2"):
        monkeypatch.delitem(sys.modules, package, raising=False)
        Path(package).mkdir()
    Path("cv2/__init__.py").touch()
    monkeypatch.setattr(sys, "path", [str(Path.cwd())])
    assert "Ultralytics' files are missing" in ultralytics_problem()

    Path("ultralytics/__init__.py").write_text('__version__ = "8.3.200"')
    assert "old version 8.3.200" in ultralytics_problem()
