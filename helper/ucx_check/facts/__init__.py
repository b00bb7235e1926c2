"""What is known of a run, as plain data, and how to read it. Nothing here does any I/O."""
