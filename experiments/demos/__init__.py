"""What `make quickstart` shows."""
