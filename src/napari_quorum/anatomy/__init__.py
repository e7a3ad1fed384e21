"""Where the brain and its structures lie in an MR scan of a head."""
