"""What `export` wrote, and what to feed it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from steadygrad.commands.export.onnx_ports import Ports
from steadygrad.reports.tables import Result, Table


@dataclass(repr=False, eq=False)
class Export(Result):
    out: Path
    ports: Ports
    greedy: bool
    difference: float  # the largest error in a continuous action, as a fraction of its range

    def table(self) -> Table:
        rows = [
            (port.name, side, port.dtype, " x ".join(map(str, port.shape)), port.meaning)
            for side, ports in (("input", self.ports.inputs), ("output", self.ports.outputs))
            for port in ports
        ]
        how = "It samples, with its own random numbers; --greedy takes the most likely action."
        if self.greedy:
            how = "It takes the most likely action."
        checked = "Under onnxruntime it gave the same actions as the policy."
        note = f"Feed it raw observations, in a batch of any size. {how} {checked}"
        return Table(("name", "", "dtype", "shape", "holds"), rows, str(self.out), [note], True)

    def to_json(self) -> dict[str, Any]:
        about = {"out": str(self.out), "greedy": self.greedy, "difference": self.difference}
        return about | asdict(self.ports)
