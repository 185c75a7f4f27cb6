"""Scripts and functions: Lua 5.1 in a sandbox, with the libraries that Redis gives it."""
