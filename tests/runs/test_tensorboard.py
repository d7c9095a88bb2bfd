"""TensorBoard's event files, and what happens when they cannot be written."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import QUICK

import steadygrad as sg
from steadygrad.runs.tensorboard import TensorBoardWriter

library = pytest.importorskip("tensorboardX")


def test_the_file_is_what_tensorboardx_would_write_and_marks_a_resumption():
    with closing(TensorBoardWriter(Path(), resumed_at=64)) as board:
        board.append({"step": np.array([96, 128]), "return": np.array([2.5, np.nan])})
        data = content = next(Path("tensorboard").iterdir()).read_bytes()
    events = []
    with closing(library.record_writer.RecordWriter("reference")) as reference:
        while data:
            size = int.from_bytes(data[:8], "little")
            reference.write(data[12 : 12 + size])
            events.append(library.proto.event_pb2.Event.FromString(data[12 : 12 + size]))
            data = data[16 + size :]
    assert content == Path("reference").read_bytes()
    version, start, scalar = events
    assert version.file_version == "brain.Event:2"
    assert (start.step, start.session_log.status) == (65, start.session_log.START)
    assert (scalar.step, scalar.summary.value[0].simple_value) == (96, 2.5)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full disk")
def test_a_full_disk_fails_the_run(monkeypatch):
    begin = TensorBoardWriter.__init__

    def begin_and_fill_the_disk(board, *arguments):
        begin(board, *arguments)
        board.close()
        board._file = Path("/dev/full").open("wb")  # noqa: SIM115

    monkeypatch.setattr(TensorBoardWriter, "__init__", begin_and_fill_the_disk)
    with pytest.raises(sg.RunError, match=r"Cannot write .*tfevents.*No space left"):
        sg.train("CartPole-v1", QUICK, steps=320, tensorboard=True)


def test_a_folder_that_cannot_be_made_is_named():
    Path("tensorboard").touch()
    with pytest.raises(sg.RunError, match="Cannot write tensorboard"):
        TensorBoardWriter(Path(), resumed_at=0)
