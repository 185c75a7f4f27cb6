"""Runs scripts and functions in a Lua 5.1 sandbox, with the libraries that Redis provides."""
