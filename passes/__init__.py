"""Whole-model jobs."""
