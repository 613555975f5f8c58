"""Starts the Nerite model server from Python."""

from ._serve import Server, StartError, serve

__all__ = ["Server", "StartError", "serve"]
