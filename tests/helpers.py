"""What many tests need: small files, recordings, commands, and the docs' pages."""

import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent


def written(folder, name, text):
    """Write text or bytes to a file, making its folders, and return its path."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def flags(options):
    """Turn {"name": value} into the command line's ["--name", value]."""
    words = []
    for name, value in options.items():
        words += [f"--{name}", value]
    return words


def command(*words):
    """Return the words that start firstrun in a new process."""
    return [sys.executable, "-m", "firstrun", *map(str, words)]


def finished(words, **options):
    """Run a process, which must succeed, and return it with its output."""
    done = subprocess.run(words, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def spellings(text, separator):
    """Yield the same table in the ways that editors and spreadsheets save it."""
    lines = text.splitlines()
    yield "\ufeff" + text  # A byte order mark.
    yield text.replace("\n", "\r\n")
    yield text.replace("\n", "\r")
    yield text.rstrip("\n")
    yield "\n" + "\n\n".join(lines) + "\n\n"
    yield "".join(f"{line}  \n" for line in lines)

    header = separator.join("name" for _ in lines[0].split(separator))
    yield f"My results\n\n{header}\n{text}"

    quoted = ""
    for line in lines:
        fields = [f'"{field}"' for field in line.split(separator)]
        quoted += separator.join(fields) + "\n"
    yield quoted

    for other in ("\t", ";", ", "):
        yield text.replace(separator, other)
    yield text.replace(separator, ";") + ";;\n"  # A spreadsheet's empty row.


def _write_sound(container, stream, frame, rate):
    """Encode one frame as the whole of a stream."""
    frame.sample_rate = rate
    frame.pts = 0
    frame.time_base = Fraction(1, rate)
    container.mux(stream.encode(frame))
    container.mux(stream.encode(None))  # This flushes the encoder.


def _write_pictures(container, stream, frames):
    import av

    for pixels in frames:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
        container.mux(stream.encode(frame))
    container.mux(stream.encode(None))


def write_aac(path, samples, rate, tags=None):
    """Write (channels, samples) floats as compressed sound."""
    import av

    layout = "mono" if len(samples) == 1 else "stereo"
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata.update(tags or {})
        stream = container.add_stream("aac", rate, layout=layout)
        planes = np.ascontiguousarray(samples, np.float32)
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        _write_sound(container, stream, frame, rate)
    return path


def write_tracks(path, tracks, rate, tags=None, video=False):
    """Write mono tracks of plain samples. With `video`, the first stream is a second of grey."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    # A WAV file holds a recorder's tags in its Broadcast Wave chunk.
    options = {"write_bext": "1"} if path.suffix == ".wav" else {}
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags or {})
        picture = container.add_stream("mpeg4", 25, width=32, height=32) if video else None
        streams = [container.add_stream("pcm_s16le", rate, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            integers = (32767 * samples.clip(-1, 1)).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(integers[None], "s16", "mono")
            _write_sound(container, stream, frame, rate)
        if video:
            grey = np.full((25, 32, 32, 3), 99, np.uint8)
            _write_pictures(container, picture, grey)
    return path


def write_video(path, frames, fps, tags=None):
    """Write a silent video of (height, width, 3) uint8 frames."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    height, width = frames[0].shape[:2]
    with av.open(str(path), "w") as container:
        container.metadata.update(tags or {})
        stream = container.add_stream("mpeg4", fps, width=width, height=height, bit_rate=2_000_000)
        _write_pictures(container, stream, frames)
    return path


def _run_line(line, cli):
    """Run a line of shell. A firstrun command runs in this process, and its output is returned."""
    if not line.startswith("firstrun "):
        line = line.replace("python examples", f"{sys.executable} {ROOT}/examples")
        finished(["bash", "-c", line])
        return ""
    line, _, redirected_to = line.partition(" > ")
    # The shell splits and expands the words, and prints one to a line.
    words = finished(["bash", "-c", f"printf '%s\\n' {line}"]).stdout.splitlines()
    status, out, err = cli(*words[1:])
    assert status == 0, err
    if redirected_to:
        Path(redirected_to).write_text(out)
    return out


def run_page(page, cli):
    """Run a page's Python and shell, and return what its firstrun commands printed."""
    # The language and the text of each fenced block.
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)
    printed = ""
    for language, block in blocks:
        if language == "python":
            exec(block, {})
        else:
            for line in block.splitlines():
                printed += _run_line(line, cli)
    return printed


def assert_same_answers(task, run, other):
    """Two run files must give the same answers, whatever their confidences."""
    import pytest

    import firstrun

    ours = firstrun.read_run(task, run)
    theirs = firstrun.read_run(task, other)
    if task == "sem2015":
        assert ours.pop("offsets") == pytest.approx(theirs.pop("offsets"), abs=0.01)
    assert ours == theirs
