"""The folders that the tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests/python/fixtures"
