"""Directories that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared/data"
CHART_DIRECTORY = REPOSITORY_ROOT / "helm/endoserve"
