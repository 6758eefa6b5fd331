"""Which text in a user's document names a model or a file. Jobs carry those, and servers refuse them."""

MODEL_KEYS = {"model", "against", "correct_with", "equation"}
_FILE_KEYS = {"inputs", "designs", "state", "validation", "data"}
# Directly under these, any key's text is a file of its values.
_SECTIONS_OF_INPUTS = {"inputs", "designs", "offsets"}


def is_reference(section: str, key: str) -> bool:
    """Of text under `key` in `section`. An item of a list has the empty key."""
    if key == "points":  # those of a random field
        return section != "problem"
    return key in MODEL_KEYS | _FILE_KEYS or bool(key and section in _SECTIONS_OF_INPUTS)
