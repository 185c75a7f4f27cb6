"""Opens inputs, compresses, replaces files durably, and locks them."""
