"""Section IV of the paper: its methods, its protocol and its statistics."""
