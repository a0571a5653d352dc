"""What everything else speaks of: problems, results, descriptors and errors."""
