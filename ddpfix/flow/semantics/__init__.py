"""What calls mean, as plugins of the interpreter. `registry` lists them."""
