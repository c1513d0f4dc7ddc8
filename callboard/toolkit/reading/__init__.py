"""`read`: any file as bounded text. The parser process imports this package, so it stays light."""
