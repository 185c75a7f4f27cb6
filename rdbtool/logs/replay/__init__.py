"""Replays an AOF of any size in bounded memory.

A command changes a key by what it finds under the key names that it lists. So names that no command lists
together can be replayed apart, and a name that no command lists needs no replay. The names are divided into
shares, and each share gets its keys of the base, its commands, and every flush and swap.
"""
