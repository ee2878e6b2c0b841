"""The README's example runs, and the code that it shows is what adjoin writes."""

import re
import runpy
from pathlib import Path

import pytest


def test_example_prints_what_the_readme_shows(tmp_path, capsys):
    example, emitted = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.S)
    (tmp_path / "swing.py").write_text(example)
    swing = runpy.run_path(str(tmp_path / "swing.py"))["swing"]
    gradient, _, source = capsys.readouterr().out.partition("\n")
    assert float(gradient) == pytest.approx((swing(1 + 1e-6, 500) - swing(1 - 1e-6, 500)) / 2e-6)
    assert gradient[:11] in example and emitted in source
