"""Synchronous grammars: their rules, their files, and their extraction from a corpus."""
