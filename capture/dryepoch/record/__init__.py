"""Turns a running step into a graph of operators and storages."""
