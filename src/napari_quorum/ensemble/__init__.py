"""What follows from the members' votes: fusion, diversity, metrics and evaluation."""
