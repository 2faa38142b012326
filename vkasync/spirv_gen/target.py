"""What a device offers the generator, and what a generated module asks of a device."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class Target:
    """The default suits every device that vkasync runs on. The sets hold float widths in bits."""

    visibility_chains: bool = False  # vulkanMemoryModelAvailabilityVisibilityChains
    preserves_specials: frozenset[int] = frozenset()  # signed zeros, infinities and NaN
    preserves_denormals: frozenset[int] = frozenset()
    rounds_to_even: frozenset[int] = frozenset()
    clock_is_local: bool = False  # each subgroup has its own, so only its own readings can be compared
    looks_up_segments: bool = False  # shared memory is quick; this needs INT64

    # Ways around drivers' faults.
    hides_wide_constants: bool = False  # it miscompares a widened integer with a 64-bit constant
    hides_broadcast_words: bool = False  # with AVX-512, its compiler aborts on broadcasting a float's bits
    hides_float_zeros: bool = False  # it folds `x * 0.0` and `x + 0.0` whatever it is told
    emulates_rounding: bool = False  # its FLOOR, TRUNC and ROUND_EVEN are wrong at the edges
    keeps_loops: bool = False  # unrolling the scheduler's loops costs it much time, and gains little
    chains_cases: bool = False  # it makes a switch a loop, and optimises everything again to remove each one
    sums_votes: bool = False  # a ballot is a loop over its lanes, whereas a sum is not; for up to 32 lanes
    # An assignment blends the new value into the old, so to its register allocator all variables are always live.
    masks_assignments: bool = False
    # Its subgroup is one vector, yet a control barrier makes it build a coroutine.
    runs_in_lockstep: bool = False
    # Its bytes of shared memory, if an indexed store to a lane's own array is long code.
    room_for_lanes: int = 0
    proves_convergence: bool = False  # it tracks the active lanes, unless votes decide all branches
    pins_variables: bool = (
        False  # a lane that has left a loop loses what it loaded there, unless that is in memory
    )
    casts_through_words: bool = False  # it crashes on a cast from one pointer to another
    hides_uniform_addresses: bool = (
        False  # it loads from an address that all lanes share, even if none is active
    )
    swaps_extremes: bool = False  # its atomic minimum and maximum lose the updates of other atomics
    packs_only_finite_halves: bool = False  # an infinite f16 becomes NaN, and spills into its neighbour
    avoids_packing: bool = False  # it crashes on joining two words into 64 bits; this needs INT64

    @property
    def rounds_halves(self) -> bool:
        """Whether its conversion to f16 is IEEE 754's, where it has that type."""
        return 16 in self.rounds_to_even & self.preserves_denormals & self.preserves_specials


class Feature(Enum):
    """Something that not every device has. The values are Vulkan's names."""

    INT8 = "shaderInt8"
    INT16 = "shaderInt16"
    INT64 = "shaderInt64"
    FLOAT16 = "shaderFloat16"
    FLOAT64 = "shaderFloat64"
    STORAGE_8_BIT = "storageBuffer8BitAccess"
    STORAGE_16_BIT = "storageBuffer16BitAccess"
    INT64_ATOMICS = "shaderBufferInt64Atomics"
    FLOAT32_ATOMIC_ADD = "shaderBufferFloat32AtomicAdd"
    FLOAT64_ATOMIC_ADD = "shaderBufferFloat64AtomicAdd"
    CLOCK = "shaderDeviceClock"
    SUBGROUP_CLOCK = "shaderSubgroupClock"
    MATRICES = "cooperativeMatrix"
    BFLOAT16 = "shaderBFloat16Type"
    BFLOAT16_MATRICES = "shaderBFloat16CooperativeMatrix"

    def __str__(self) -> str:
        return f"{_MEANINGS[self]} ({self.value})"


_MEANINGS = {
    Feature.INT8: "8-bit integers",
    Feature.INT16: "16-bit integers",
    Feature.INT64: "64-bit integers",
    Feature.FLOAT16: "16-bit floats",
    Feature.FLOAT64: "64-bit floats",
    Feature.STORAGE_8_BIT: "arrays of bools and 8-bit integers",
    Feature.STORAGE_16_BIT: "arrays of 16-bit elements",
    Feature.INT64_ATOMICS: "64-bit atomics",
    Feature.FLOAT32_ATOMIC_ADD: "atomic addition of f32",
    Feature.FLOAT64_ATOMIC_ADD: "atomic addition of f64",
    Feature.CLOCK: "a device-wide clock",
    Feature.SUBGROUP_CLOCK: "a clock for each subgroup",
    Feature.MATRICES: "matrix units",
    Feature.BFLOAT16: "bf16 as a type",
    Feature.BFLOAT16_MATRICES: "matrix units for bf16",
}


@dataclass(frozen=True)
class Module:
    """A shader with the entry point `main`, no descriptors, and its parameters in push constants."""

    spirv: bytes
    features: frozenset[Feature]
    shared_bytes: int
