"""Two processes, on one node or two, and the data between them."""
