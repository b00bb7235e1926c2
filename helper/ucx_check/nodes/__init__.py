"""The check on several nodes: each task makes a report, the reports meet, and one sums them up."""


class NodesError(Exception):
    """The tasks cannot meet. Its arguments are the cause and the remedy."""
