"""Makes a dataset or a fresh AOF from an AOF: replay, undo, rewrite and backup."""
