"""What can be known of a value before the model runs: its type, its symbolic shape, and maybe its contents."""
