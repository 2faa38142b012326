"""Writes vkasync/ir/spirv_spec.py from Khronos's grammar.

Give it the folder `include/spirv/unified1` of SPIRV-Headers. It keeps the instructions of compute shaders up to
SPIR-V 1.5, and those other instructions and enumerants that the package's source names.
"""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "vkasync"
TARGET = PACKAGE / "ir/spirv_spec.py"
FIRST_OPCODE_AFTER_1_5 = 404
CLASSES = {"Arithmetic", "Bit", "Composite", "Constant-Creation", "Conversion", "Relational_and_Logical"}
RENAMED = {"MemorySemantics": "Semantics"}
HEADER = '''"""The numbers that the SPIR-V and GLSL.std.450 specifications assign, under their own names.

`spirv_gen` writes them, and `frontend.glsl` reads them. This file is written by scripts/generate_spirv_spec.py.
"""

MAGIC = {magic}
VERSION_1_5 = 0x00010500

'''


def as_class(name: str, members: Iterable[tuple[str, object]]) -> str:
    body = "".join(f"    {member} = {value}\n" for member, value in members)
    return f"\n\nclass {name}:\n{body}" if body else ""


def main(folder: Path) -> None:
    core, glsl = (
        json.loads((folder / f"{name}.grammar.json").read_text())
        for name in ("spirv.core", "extinst.glsl.std.450")
    )
    files = [*PACKAGE.glob("spirv_gen/*.py"), *PACKAGE.glob("frontend/glsl/*.py")]
    source = "".join(file.read_text() for file in files)
    words, attributes = set(re.findall(r"\w+", source)), set(re.findall(r"(?=\b(\w+\.\w+))", source))

    text = HEADER.format(magic=core["magic_number"])
    for each in core["instructions"]:
        name, is_core = each["opname"], each["opcode"] < FIRST_OPCODE_AFTER_1_5
        is_for_shaders = "Kernel" not in each.get("capabilities", ())
        if name in words or (
            is_core and (name[2:] in words or (each["class"] in CLASSES and is_for_shaders))
        ):
            text += f"{name} = {each['opcode']}\n"
    for kind in core["operand_kinds"]:
        name = RENAMED.get(kind["kind"], kind["kind"])
        members = [(each["enumerant"], each["value"]) for each in kind.get("enumerants", ())]
        text += as_class(name, (member for member in members if f"{name}.{member[0]}" in attributes))
    text += as_class("Glsl", ((each["opname"], each["opcode"]) for each in glsl["instructions"]))
    TARGET.write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
