"""Finding and parsing configs, and saying what is wrong with one."""
