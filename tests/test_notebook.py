"""The baseline lab runs in a real kernel, and results show their pictures there."""

import base64
import io
import re
from pathlib import Path

import pytest
from PIL import Image
from support import TESTS

from steadygrad.commands.watch import recording

LAB = TESTS.parent / "examples" / "baselines.ipynb"


def pictures(output):
    data = output.get("data", {})
    embedded = re.findall(r'src="data:image/png;base64,([^"]+)"', data.get("text/html", ""))
    found = filter(None, [*embedded, data.get("image/png")])
    return [Image.open(io.BytesIO(base64.b64decode(text))) for text in found]


def test_the_baseline_lab_runs_and_shows_its_pictures(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    for name in "IPYTHONDIR", "JUPYTER_DATA_DIR":  # so the kernel is this Python, unconfigured
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(LAB, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    (parameters,) = (cell for cell in code if "parameters" in cell.metadata.get("tags", ()))
    parameters.source = "episodes, seeds = 30, 2"

    nbclient.NotebookClient(notebook, timeout=300).execute()

    *_, meter, comparison, figure = (cell.outputs[-1] for cell in code if cell.outputs)
    for output in meter, comparison, figure:
        (picture,) = pictures(output)
        assert len(picture.getcolors(2**24)) > 100
    assert "biased" in meter.data["text/html"] and "AUC" in comparison.data["text/html"]


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.gif", '<img src="data:image/gif'), ("a.MP4", '<video src="data:video/mp4')],
)
def test_a_recording_shows_its_file_unless_it_is_huge_or_gone(name, start, monkeypatch):
    Path(name).write_bytes(b"frames")
    result = recording.Recording(Path(name), True, 10, 30.0, 3, [1.0], [3], 0)
    assert f'{start};base64,{base64.b64encode(b"frames").decode()}"' in result._repr_html_()
    monkeypatch.setattr(recording, "MOST_INLINE_BYTES", 5)
    assert "too large" in result._repr_html_() and "base64" not in result._repr_html_()
    Path(name).unlink()
    assert "<table>" in result._repr_html_()
