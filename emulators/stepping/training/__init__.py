"""The training of time-stepping emulators: its configuration, losses, loop and final measurement."""
