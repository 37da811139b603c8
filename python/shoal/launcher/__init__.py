"""The launcher. It needs Python 3.8 and nothing beyond the standard library."""
