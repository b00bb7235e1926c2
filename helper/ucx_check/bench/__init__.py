"""ucx-py-check bench: times the binding under each tuning, beside the limit."""
