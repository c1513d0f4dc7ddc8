"""The tool contract, and the rules that every call passes."""
