"""Questions put to finished results: evaluation, comparison and places of doubt."""
