"""The `vkasync` command."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence

import vkasync as va
from vkasync.cli import conformance, inspect, profile
from vkasync.cli.demo import run_demo


def _list_devices(options: argparse.Namespace) -> int:
    devices = va.devices()
    for index, device in enumerate(devices):
        default = device.default_subgroup_size
        sizes = ", ".join(
            f"{size} (default)" if size == default else str(size) for size in device.subgroup_sizes
        )
        print(f"{index}: {device.name}")
        print(
            f"   vendor: {device.vendor}; kind: {device.kind}; driver: {device.driver} {device.driver_version}"
        )
        print(f"   subgroup sizes: {sizes}")
    if not devices:
        print("No usable Vulkan device. Install your GPU's Vulkan driver, or Mesa's lavapipe for the CPU.")
        print("Until then, tasks run on the simulator, which is very slow.")
    return 0


def _demo(options: argparse.Namespace) -> int:
    with va.Executor(options.device, options.subgroup_size) as executor:
        return 0 if run_demo(executor) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vkasync", description="Python async tasks on a Vulkan device.")
    parser.add_argument("--version", action="version", version=f"vkasync {va.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("devices", help="list the devices, best first").set_defaults(action=_list_devices)
    demo = commands.add_parser("demo", help="run a few small programs and check their answers")
    demo.add_argument("--device", help="an index, part of a name or vendor, 'simulator' or 'python'")
    demo.add_argument("--subgroup-size", type=int, metavar="N", help="by default the device's own")
    demo.set_defaults(action=_demo)
    profile.add_options(
        commands.add_parser("profile", help="run a script and show where its tasks spend time")
    )
    conformance.add_options(
        commands.add_parser("conformance", help="check that a device gives right answers")
    )
    inspect.add_options(commands.add_parser("inspect", help="show what a task compiles to"))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
        try:
            status: int = options.action(options)
        except (va.DeviceError, ValueError, OSError) as error:
            print(f"vkasync: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    return status
