"""What a task may name: types, `task`, primitives, vectors and errors. These are declarations only."""
