"""The examples and the list of drop reasons in the documentation match the code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from pf_localization.localizer.baseline_tracker import UNSUPPORTED_MODEL

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["python-api.md", "adding-a-sensor.md"])
def test_examples_print_documented_output(page):
    """A page's Python blocks, run as one script, print its text blocks."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    script, expected_output = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL)) for kind in ("python", "text")
    )
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert expected_output
    assert (result.stderr, result.stdout) == ("", expected_output)


def test_troubleshooting_lists_every_drop_reason():
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("pf_localization/**/*.py"))
    reasons = set(re.findall(r'UnusableError\(\s*"([^"]+)"', source)) | {UNSUPPORTED_MODEL}
    assert "too old" in reasons
    assert {reason for reason in reasons if f"`{reason}`" not in page} == set()
