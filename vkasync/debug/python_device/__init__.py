"""`device="python"`: tasks as CPython coroutines, for debuggers and coverage tools.

Nothing here knows the typing rules. The program is compiled as for any device, and `facts` notes what the front
end made of each node. `rewrite` hands each expression to its `sites` entry, which runs the front end's own code
for that one operation (`operations`). Only scheduling and the primitives are written a second time.
"""
