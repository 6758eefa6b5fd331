"""Networks, their training loop and their files."""
