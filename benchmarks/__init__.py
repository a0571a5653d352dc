"""The asv suite (`suite`), and the table of speed against other libraries (`speed`)."""
