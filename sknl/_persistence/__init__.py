"""The save format. docs/compatibility.rst specifies it."""
