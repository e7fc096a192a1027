"""Importers: each decodes a source node and calls a recipe."""
