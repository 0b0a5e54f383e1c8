"""What finished runs are judged by: `report.html`, and comparisons."""
