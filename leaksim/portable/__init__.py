"""The code that also runs in a model's own interpreter: its inputs, its outputs, the adapters and the plug-in loader.

It is valid on Python 3.8, and imports only NumPy, `leaksim.errors` and `leaksim.units`.
"""
