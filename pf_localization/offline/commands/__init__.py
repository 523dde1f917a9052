"""One module per command. Implementations are imported lazily to keep --help fast."""
