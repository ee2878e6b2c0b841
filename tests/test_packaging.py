"""What is installed, and which part may import which."""

import collections
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = [*ROOT.glob("*.py"), *(ROOT / "compiler").rglob("*.py"), *(ROOT / "runtime").rglob("*.py")]


def test_the_wheel_holds_the_package_and_nothing_else(tmp_path):
    tree = shutil.copytree(ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "__pycache__", "build"))
    program = "import sys; from setuptools.build_meta import build_wheel; build_wheel(sys.argv[1])"
    built = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=tree, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("adjoin-*.whl"))) as wheel:
        about = {Path(name).name: wheel.read(name).decode() for name in wheel.namelist() if ".dist-info/" in name}
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert names == {"adjoin/py.typed", *(f"adjoin/{path.relative_to(ROOT).as_posix()}" for path in MODULES)}
    assert about["top_level.txt"].split() == ["adjoin"]
    assert "adjoin = adjoin.cli:main" in about["entry_points.txt"]


def test_no_folder_is_a_heap():
    sizes = collections.Counter(path.parent for path in MODULES)
    assert max(sizes.values()) <= 25 and sizes[ROOT / "compiler"] <= 3, sizes
