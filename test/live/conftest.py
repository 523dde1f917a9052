"""Assertion rewriting for the scenario modules."""

import pytest

pytest.register_assert_rewrite("live")
