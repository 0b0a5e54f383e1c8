"""All that is shown of a run: on the terminal, in `report.html` and in comparisons."""
