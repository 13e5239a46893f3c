"""Helpers and mocks that several test modules share."""
