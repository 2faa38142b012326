"""Operations that are longer than one instruction, written in the language itself and inlined at each use.

A parameter annotated `Any` takes the type of its argument. Sticky faults (see `ir.tasks`) mean that every
function here must be defined for all inputs, also after a `require` has failed.
"""
