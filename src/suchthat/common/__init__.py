"""What the engines share, and which knows none of them."""
