"""Each package here is a group, and each `@case` function in its modules is a case. Nothing lists them."""
