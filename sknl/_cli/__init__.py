"""The command line. It uses only public names, and imports them on demand."""
