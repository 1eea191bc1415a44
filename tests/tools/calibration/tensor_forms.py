"""The forms of tcgen05 that are calibrated, as `ptxsim --counts` names them."""

from functools import cache
from pathlib import Path


@cache
def calibrated_forms() -> dict[str, set[str]]:
    """The forms, by the test of test_blackwell.py in which another compiler uses them."""
    text = Path(__file__).with_suffix(".txt").read_text()
    paragraphs = [paragraph.splitlines() for paragraph in text.split("\n\n")]
    return {test: {form.strip() for form in forms} for test, *forms in paragraphs}


def uncalibrated(counts: dict) -> set[str]:
    return set(counts["tensor_forms"]).difference(*calibrated_forms().values())
