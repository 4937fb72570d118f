"""docs/guarantees.md names real tests, and leaves out none of those that are here."""

import re
from pathlib import Path

HERE = Path(__file__).parent
NAMED = set(re.findall(r"`(test_\w+)`", (HERE.parents[1] / "docs" / "guarantees.md").read_text()))


def defined_in(paths):
    return {
        name for path in paths for name in re.findall(r"^def (test_\w+)", path.read_text(), re.M)
    }


def test_every_test_that_the_guarantees_name_exists():
    assert NAMED - defined_in(HERE.parent.rglob("test_*.py")) == set()


def test_every_failure_that_is_tested_has_its_line_in_the_guarantees():
    others = {"test_guarantees.py", "test_upstream.py"}
    tested = defined_in(path for path in HERE.glob("test_*.py") if path.name not in others)

    assert tested
    assert tested - NAMED == set()
