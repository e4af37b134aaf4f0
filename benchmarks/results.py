"""The measured rows, in a JSON file. It holds samples and no verdicts, so a changed target needs no new run."""

import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import Measurement
from benchmarks.rows import among


def _key(row):
    return f"{row.name} [{row.ours}]"


@dataclass
class Results:
    path: Path

    def _read(self):
        return json.loads(self.path.read_text(encoding="utf-8")) if self.path.exists() else {}

    def save(self, rows, measurements, setting):
        """Replace these rows whole, so that a ratio never mixes two runs, and keep the others."""
        saved = self._read()
        for row in rows:
            saved[_key(row)] = {
                "setting": setting,
                "sides": {name: vars(measurements[name]) for name in row.contenders},
            }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f"{self.path.name}.partial")  # an interrupted write must not lose earlier rows
        partial.write_text(json.dumps(saved, indent=1), encoding="utf-8")
        partial.replace(self.path)

    def of(self, rows):
        """Each saved row, with the peers that it was measured beside, and its measurements."""
        saved = self._read()
        for row in rows:
            sides = saved.get(_key(row), {}).get("sides", {})
            for measured in among([row], sides):
                yield measured, {name: Measurement(**fields) for name, fields in sides.items()}

    def setting(self, rows):
        """The hardware and the versions that these rows were measured with."""
        saved = self._read()
        return " Other rows: ".join(dict.fromkeys(saved[key]["setting"] for key in map(_key, rows) if key in saved))
