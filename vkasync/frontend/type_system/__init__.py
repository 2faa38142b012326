"""The language's types, the values that have them while compiling, and how annotations name them."""
