"""The intermediate representation: its nodes, and how to build, print and validate them."""
