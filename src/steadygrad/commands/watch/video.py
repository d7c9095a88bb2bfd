"""Writing frames as a GIF or an MP4, one at a time, through FFmpeg."""

import itertools
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
from jaxtyping import UInt8

from steadygrad.errors import InputError, RunError, import_extra
from steadygrad.storage.files import writing

Frame = UInt8[np.ndarray, "height width 3"]

# Viewers slow a GIF down if a frame lasts less than 20 ms.
MOST_FPS = {".gif": 50, ".mp4": 60}
# Players expect H.264 in 4:2:0, which needs sides of even length.
_MP4 = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -movflags +faststart"
# A palette is known only after the last frame, so the frames wait for it on disk.
_GIF_FIRST_PASS = "-c:v libx264rgb -qp 0 -preset ultrafast frames.nut -vf palettegen palette.png"
_GIF = "-i frames.nut -i palette.png -lavfi paletteuse=dither=none:diff_mode=rectangle"


def find_ffmpeg() -> str:
    """Its absolute path, since it runs in another folder."""
    library = import_extra("imageio_ffmpeg", "video", "Writing a video")
    try:
        name = library.get_ffmpeg_exe()
    except RuntimeError as error:
        raise InputError(
            "Writing a video needs FFmpeg. Install it, or set IMAGEIO_FFMPEG_EXE to its path."
        ) from error
    if not (path := shutil.which(name)):
        raise InputError(f"IMAGEIO_FFMPEG_EXE must be FFmpeg's path, and {name} is not a program.")
    return str(Path(path).absolute())


def write_video(path: Path, frames: Iterable[Frame], fps: float) -> int:
    """Write the file whole or not at all, and count its frames."""
    frames, suffix = iter(frames), path.suffix.lower()
    first, count = next(frames), 0

    def pixels() -> Iterator[bytes]:
        nonlocal count
        for count, frame in enumerate(itertools.chain([first], frames), 1):
            if frame.shape != first.shape:
                raise RunError(f"Frame {count} has shape {frame.shape}, the first {first.shape}.")
            yield frame.tobytes()

    height, width, _ = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -framerate {fps} -i -"
    target = f"-r {min(fps, MOST_FPS[suffix])} video{suffix}"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", path.parent) as folder:
            if suffix == ".gif":
                _ffmpeg(f"{source} {_GIF_FIRST_PASS}", folder, pixels())
                _ffmpeg(f"{_GIF} {target}", folder)
            else:
                _ffmpeg(f"{source} {_MP4} {target}", folder, pixels())
            Path(folder, f"video{suffix}").replace(path)
    return count


def _ffmpeg(arguments: str, folder: str, chunks: Iterable[bytes] = ()) -> None:
    # imageio's own writer ignores the exit status, and so a full disk.
    command = [find_ffmpeg(), "-v", "error", *arguments.split()]
    with TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, cwd=folder)
        assert process.stdin
        try:
            with suppress(BrokenPipeError):  # its log says why
                process.stdin.writelines(chunks)
            process.communicate()
        finally:
            process.kill()
            process.wait()
            with suppress(BrokenPipeError):
                process.stdin.close()
        if process.returncode:
            log.seek(0)
            complaint = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"FFmpeg failed with status {process.returncode}. {complaint}")
