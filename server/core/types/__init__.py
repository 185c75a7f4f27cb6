"""Defines the collections that keys hold. A string is `bytes`, or a `bytearray` once changed in place."""
