"""The asv suite. asv imports this directory as a package of its own, so imports within it are relative."""
