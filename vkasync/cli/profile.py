"""`vkasync profile`."""

from __future__ import annotations

import argparse
import runpy
import sys
import traceback
from pathlib import Path

from vkasync.debug.tracing.chrome import TraceFile
from vkasync.debug.tracing.picture import picture
from vkasync.debug.tracing.summary import summary
from vkasync.debug.tracing.tracer import tracing_all


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, metavar="FILE.json", help="write the timeline for Perfetto")
    parser.add_argument("--picture", type=Path, metavar="FILE.svg", help="draw the timeline")
    parser.add_argument("script", type=Path, help="a Python program that runs tasks")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the program's own")
    parser.set_defaults(action=_profile)


def _profile(options: argparse.Namespace) -> int:
    if options.picture and options.picture.suffix.lower() != ".svg":
        raise ValueError(f"the picture is SVG, so give a name such as {options.picture.with_suffix('.svg')}")
    if not options.script.is_file():
        raise ValueError(f"there is no script {options.script}")
    # The script may change the working directory.
    trace, image = (path and path.absolute() for path in (options.trace, options.picture))
    for path in filter(None, (trace, image)):
        if not path.parent.is_dir():
            raise ValueError(f"there is no folder {path.parent} to write {path.name} in")
    with tracing_all() as opened:
        status = _run_script(options.script, options.arguments)
    recordings = [recording for recording in opened if recording.dispatches]
    if not recordings:
        print(f"vkasync: {options.script} ran no task on a device in its own process", file=sys.stderr)
        return status or 1
    for recording in recordings:
        print(f"\n{summary(recording)}")
    if trace:
        TraceFile(trace, recordings)
    if image:
        image.write_text(picture(recordings), encoding="utf-8")
    return status


def _run_script(script: Path, arguments: list[str]) -> int:
    """As `python script` would. What ran before a failure or Ctrl-C is still worth a profile."""
    argv, path = sys.argv, sys.path[:]
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.absolute().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, int | None):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.argv, sys.path[:] = argv, path
    return 0
