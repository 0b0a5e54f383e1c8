"""Everything that is drawn on the terminal."""
