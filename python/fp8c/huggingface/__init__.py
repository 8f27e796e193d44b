"""Hugging Face folders whose layers are stored in float8: reading them, and writing them."""
