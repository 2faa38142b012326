import struct
import sys
import zlib

import numpy as np

import vkasync as va
from examples import path_tracer

WIDTH, HEIGHT, SAMPLES = 16, 9, 2


def pixels_of(png):
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    chunks, rest = {}, png[8:]
    while rest:
        end = 8 + int.from_bytes(rest[:4])
        assert zlib.crc32(rest[4:end]) == int.from_bytes(rest[end : end + 4])
        chunks[rest[4:8]], rest = rest[8:end], rest[end + 4 :]
    assert list(chunks) == [b"IHDR", b"IDAT", b"IEND"]
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    rows = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(height, 1 + 3 * width)
    return rows[:, 1:].reshape(height, width, 3)


def in_python(x, y):
    paths = (path_tracer.light_along(path_tracer.SCENE, WIDTH, HEIGHT, x, y, n) for n in range(SAMPLES))
    return [path_tracer.to_byte(light) for light in sum(paths, va.vec3()) / SAMPLES]


def test_the_picture_is_what_python_makes_of_the_same_functions(tmp_path, monkeypatch):
    path = tmp_path / "spheres.png"
    sizes = f"--width {WIDTH} --height {HEIGHT} --samples {SAMPLES}"
    monkeypatch.setattr(sys, "argv", ["path_tracer", str(path), *sizes.split()])
    path_tracer.main()
    expected = np.array([[in_python(x, y) for x in range(WIDTH)] for y in range(HEIGHT)])
    # Python's scalars are doubles, so a grazing path may go another way.
    assert (abs(pixels_of(path.read_bytes()) - expected) <= 1).mean() > 0.95
    assert len(np.unique(expected)) > 50
