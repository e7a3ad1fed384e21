"""What readers raise."""


class Unusable(ValueError):
    """A sound image that cannot be used. Unlike a parser's errors, its message is for the user."""
