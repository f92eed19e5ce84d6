import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent


def written(folder, name, text):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def command(*words):
    return [sys.executable, "-m", "firstrun", *map(str, words)]


def finished(words, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def spellings(text, separator):
    """The same table as editors and spreadsheets save it."""
    lines = text.splitlines()
    yield "\ufeff" + text
    yield text.replace("\n", "\r\n")
    yield text.replace("\n", "\r")
    yield text.rstrip("\n")
    yield "\n" + "\n\n".join(lines) + "\n\n"
    yield "".join(f"{line}  \n" for line in lines)
    yield "My results\n\n" + separator.join("name" for _ in lines[0].split(separator)) + "\n" + text
    yield "".join(
        separator.join(f'"{field}"' for field in line.split(separator)) + "\n" for line in lines
    )
    for other in ("\t", ";", ", "):
        yield text.replace(separator, other)
    yield text.replace(separator, ";") + ";;\n"


def write_aac(path, samples, rate, tags=None):
    """`samples` is (channels, samples)."""
    import av

    layout = "mono" if len(samples) == 1 else "stereo"
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata.update(tags or {})
        stream = container.add_stream("aac", rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(
            np.ascontiguousarray(samples, np.float32), "fltp", layout
        )
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write_tracks(path, tracks, rate, tags=None, video=False):
    """Tracks of plain samples, after a grey picture if asked."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(
        str(path), "w", options={"write_bext": "1"} if path.suffix == ".wav" else {}
    ) as container:
        container.metadata.update(tags or {})
        picture = container.add_stream("mpeg4", 25, width=32, height=32) if video else None
        streams = [container.add_stream("pcm_s16le", rate, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(
                (32767 * samples.clip(-1, 1)).astype(np.int16)[None], "s16", "mono"
            )
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            container.mux([*stream.encode(frame), *stream.encode(None)])
        if picture:
            grey = [
                av.VideoFrame.from_ndarray(np.full((32, 32, 3), 99, np.uint8), "rgb24")
                for _ in range(25)
            ]
            container.mux([packet for frame in (*grey, None) for packet in picture.encode(frame)])
    return path


def write_video(path, frames, fps, tags=None):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(
            "mpeg4", fps, width=frames[0].shape[1], height=frames[0].shape[0], bit_rate=2_000_000
        )
        for pixels in frames:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24"))
            )
        container.mux(stream.encode(None))
    return path


def run_page(page, cli):
    """Runs a page's Python, and its commands as a shell splits them, in this process. Returns what they printed."""
    printed = ""
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, {})
            continue
        for line in block.splitlines():
            if not line.startswith("firstrun "):
                finished(
                    [
                        "bash",
                        "-c",
                        line.replace("python examples", f"{sys.executable} {ROOT}/examples"),
                    ]
                )
                continue
            line, _, target = line.partition(" > ")
            words = finished(["bash", "-c", f"printf '%s\\n' {line}"]).stdout.splitlines()
            status, out, err = cli(*words[1:])
            assert status == 0, err
            printed += out
            if target:
                Path(target).write_text(out)
    return printed


def assert_same_answers(task, run, other):
    import pytest

    import firstrun

    ours, theirs = (firstrun.read_run(task, path) for path in (run, other))
    if task == "sem2015":
        assert ours.pop("offsets") == pytest.approx(theirs.pop("offsets"), abs=0.01)
    assert ours == theirs
