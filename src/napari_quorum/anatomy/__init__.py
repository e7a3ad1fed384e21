"""Find the brain in an MR scan of a head."""
