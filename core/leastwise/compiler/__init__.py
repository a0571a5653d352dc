"""Turning plain functions into machine code on first use, and running it on several cores."""
