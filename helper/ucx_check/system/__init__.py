"""The libraries of a process and their files, for the check and its workers alike."""
