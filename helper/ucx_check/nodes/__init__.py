"""The check on several nodes: each task makes a report, the reports meet, and one sums them up."""
