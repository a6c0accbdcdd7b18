"""What several commands share: flags, process settings and error handling."""
