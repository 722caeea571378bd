"""Builds a small service in the user's account, sends traffic through it, and counts what fails."""
