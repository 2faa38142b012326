"""The signals that make a whole program be translated again. `link.translation` catches them."""


class Relearn(Exception):
    """Code has been built on a fact that was wrong: what is caught, a container's items, or an array's strides."""


class NeedsZeroChecks(Exception):
    """A select can give a reference to nothing, so the program needs `Unit.zero_references`."""
