"""Finds and applies the routes from a model's nodes to those that a target accepts. It knows no particular rule."""
