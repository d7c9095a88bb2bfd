"""`steadygrad export`: a trained policy as a file that runs without this package."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.config import configurable
from steadygrad.commands.output_file import output_file
from steadygrad.errors import import_extra

if TYPE_CHECKING:
    from steadygrad.commands.export.result import Export


@configurable
def export(
    run: Any,
    *,
    out: str | Path | None = None,
    greedy: bool = False,
    best: bool = False,
    network: Any = None,
    config: str | Path | None = None,
) -> "Export":
    """Write a policy as ONNX: raw observations in, legal actions out.

    Args:
        run: One seed's folder, a folder that holds exactly one, or a saved policy.
        out: The file to write, FILE.onnx.
        greedy: Take the most likely action, not a sample.
        best: Take the policy that led in the run's evaluations, not the last.
        network: Your own network, if the run was trained with one.
        config: A TOML file with any of these arguments. Those given here win.
    """
    path = output_file(out, [".onnx"])
    from steadygrad.commands.load import as_policy

    policy = as_policy(run, network, best)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it on import
    for module in ("onnxruntime", "jax2onnx"):
        import_extra(module, "onnx", "export")

    from steadygrad.commands.export.onnx_check import verify
    from steadygrad.commands.export.onnx_graph import to_onnx
    from steadygrad.commands.export.onnx_ports import Ports
    from steadygrad.commands.export.result import Export
    from steadygrad.storage.files import write_atomically, writing

    content = to_onnx(policy.agent, greedy)
    difference = verify(content, policy.agent, greedy)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return Export(path, Ports.from_task(policy.task, policy.memory_size), greedy, difference)
