"""Turns what went wrong in generated code into an error that names the kernel's Python source."""

from itertools import groupby
from traceback import walk_tb

from vkasync.device.simulator.faults import (
    Conflict,
    DataRace,
    EndlessWait,
    Fault,
    UndefinedBehaviour,
    excerpt,
)
from vkasync.device.simulator.program import FILENAME, Program, Site, site_of
from vkasync.ir.nodes import NOWHERE, Op, Var
from vkasync.lang.errors import DeviceError

#: Generated code leaves indices and divisors for Python to check.
SYMPTOMS = (Fault, Conflict, IndexError, ZeroDivisionError)


def explain(symptom: Exception, program: Program, workgroup: int) -> Exception:
    frames = [entry for entry in walk_tb(symptom.__traceback__) if entry[0].f_code.co_filename == FILENAME]
    if not frames:
        return symptom
    variables = frames[0][0].f_locals
    site = program.sites[program.site_of_line[frames[-1][1]]]
    who = f"lane {variables['lane']} of workgroup {workgroup}"
    if isinstance(symptom, Conflict):
        earlier = program.sites[symptom.site]
        return DataRace(
            f"data race on {symptom.location}: nothing orders\n"
            f"the {_access(earlier)} by lane {symptom.lane} of workgroup {symptom.workgroup} at\n"
            f"{excerpt(earlier.span)}\nbefore the {_access(site)} by {who} at\n{excerpt(site.span)}"
        )
    problem = str(symptom)
    if isinstance(symptom, ZeroDivisionError):
        problem = "integer division by zero"
    elif isinstance(symptom, IndexError) and site.instr is not None:
        buffer = site.instr.buffer
        operand = site.instr.args[0 if buffer else -1]
        index = variables[program.names[operand]] if isinstance(operand, Var) else operand.value
        if buffer is not None:
            problem = f"index {index} is out of range of the buffer {buffer.name!r} of length {buffer.length}"
        elif site.instr.op is Op.SHUFFLE:
            problem = f"SHUFFLE from lane {index}, which is out of range at width {len(variables['offers'])}"
    return _undefined(problem, who, site)


def first_of_none(site: int, program: Program, workgroup: int) -> DeviceError:
    return _undefined(
        "FIRST of a condition that holds in no lane", f"workgroup {workgroup}", program.sites[site]
    )


def divergence(tokens: list[int], program: Program, workgroup: int) -> DeviceError:
    """`tokens` are by lane."""
    parties: dict[int, list[int]] = {}
    for lane, token in enumerate(tokens):
        parties.setdefault(token | 1, []).append(lane)
    lines = [f"undefined behaviour: the lanes of workgroup {workgroup} do not reach a collective together"]
    for token, lanes in list(parties.items())[:4]:
        number = site_of(token)
        instr = program.sites[number].instr if number < len(program.sites) else None
        if instr is None:
            lines.append(f"{_lanes(lanes)} reached the end of the kernel")
        else:
            lines += [f"{_lanes(lanes)} reached {instr.op.name} at", excerpt(instr.span)]
    return UndefinedBehaviour("\n".join(lines))


def endless_wait(site: int, program: Program, workgroup: int, not_started: int) -> DeviceError:
    poll = program.sites[site]
    others = f", and {not_started} more cannot start until it ends" if not_started else ""
    return EndlessWait(
        f"workgroup {workgroup} waits for a write that does not come{others}. Vulkan promises no progress to "
        f"another workgroup or lane while one waits. The loop at\n{excerpt(poll.loop or NOWHERE)}\n"
        f"keeps reading an atomic that nobody changes, at\n{excerpt(poll.span)}"
    )


def _undefined(problem: str, who: str, site: Site) -> DeviceError:
    return UndefinedBehaviour(f"undefined behaviour: {problem}\nin {who} at\n{excerpt(site.span)}")


def _access(site: Site) -> str:
    assert site.instr is not None
    return site.instr.op.name.lower().replace("_", " ")


def _lanes(lanes: list[int]) -> str:
    runs = [[lane for _, lane in run] for _, run in groupby(enumerate(lanes), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"lanes {listed}" if len(lanes) > 1 else f"lane {listed}"
