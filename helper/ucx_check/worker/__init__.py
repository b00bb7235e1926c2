"""The child processes, which alone load UCX or a GPU driver, and so may crash or hang."""
