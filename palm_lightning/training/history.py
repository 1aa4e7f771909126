"""A run's `metrics.csv`."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from palm_lightning.tables import write_table


class History(Logger):
    """One table for a run's whole life. Lightning's CSVLogger deletes its table at each resume.

    `step` counts the steps that were done, as a checkpoint's does. Lightning gives loggers one less.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.columns: list[str] = ["step", "epoch"]

    @property
    def name(self) -> str:
        return "history"

    @property
    def version(self) -> int:
        return 0

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def rewind(self, step: int) -> None:
        """Drop what was logged after the checkpoint, since the run is about to log it again."""
        self._rewrite([row for row in self._rows() if int(row["step"]) <= step and not _is_final_test(row)])

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if new := [name for name in metrics if name not in self.columns]:
            rows = self._rows()
            self.columns += [name for name in new if name not in self.columns]
            self._rewrite(rows)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns).writerow({"step": (step or 0) + 1, **metrics})

    def _rows(self) -> list[dict[str, str]]:
        text = self.path.read_text(encoding="utf-8") if self.path.exists() else ""
        reader = csv.DictReader(text.split("\n")[:-1])  # a kill may have torn the last line
        self.columns = list(reader.fieldnames or self.columns)
        return list(reader)

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        def cell(text: str) -> str | float:  # or a negative number would be quoted, like a formula
            return float(text) if text.startswith("-") else text

        write_table(self.path, self.columns, ([cell(row.get(name, "")) for name in self.columns] for row in rows))


def _is_final_test(row: dict[str, str]) -> bool:
    return any(value and name.startswith("test/") for name, value in row.items())
