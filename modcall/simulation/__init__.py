"""Runs in which every modification is known: synthetic reads, or real reads with planted signal."""
