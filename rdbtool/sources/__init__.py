"""Each kind of source has a class here.

`identify` finds the kind of a name, and `base` has what they share.
"""
