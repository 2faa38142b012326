"""A device that runs kernels in Python, at any width, and fails where a real one might misbehave.

`translate` turns a kernel into the source of one generator, and every lane runs its own copy on plain ints
and floats. A lane yields at collectives, which its `workgroup` completes, and at pauses before accesses to
device memory, where `schedule` may let others run. Nothing depends on the wall clock, so runs are repeatable.

| Failure | Raised for | See |
|---|---|---|
| `UndefinedBehaviour` | bad places and arithmetic, divergent collectives, unwritten data | `poison` |
| `DataRace` | conflicting accesses that nothing orders | `races`, `ordering` |
| `EndlessWait` | polling that nothing will end | `watchdog` |
"""

from vkasync.device.simulator.device import INFO, Simulator
from vkasync.device.simulator.faults import DataRace, EndlessWait, UndefinedBehaviour

__all__ = ["INFO", "DataRace", "EndlessWait", "Simulator", "UndefinedBehaviour"]
