"""Runs whose every modification is known: made up, or planted in real reads."""
