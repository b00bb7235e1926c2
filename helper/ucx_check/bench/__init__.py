"""ucx-py-check bench: times a ping-pong within this node, for each tuning and for the limit."""
