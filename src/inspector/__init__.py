"""What a Python process can tell of an out-of-memory. The library embeds these files as one module.

So each imports from the others only with `from .name import ...`, and no two define the same name.
"""
