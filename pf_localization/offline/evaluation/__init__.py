"""Regression tests on bags: suite parsing, run execution, and table and JUnit XML output."""
