"""Stands in for pytest while a child process imports a test's module. The real one would double each child's start."""


class Marks:
    def __getattr__(self, name):
        return lambda *arguments, **options: lambda test: test


mark = Marks()


def param(*values, **options):
    return values


def fixture(function=None, **options):
    return function or fixture


def __getattr__(name):
    """Imports the real pytest for the few children that use it."""
    if name not in ("approx", "raises"):
        raise AttributeError(name)
    import pytest

    return getattr(pytest, name)
