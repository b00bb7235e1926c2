"""The tasks of a run gather facts in a ring, and the facts meet. One node is a ring of one."""


class NodesError(Exception):
    """The tasks cannot meet. Its arguments are the cause and the remedy."""
