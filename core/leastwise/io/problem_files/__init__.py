"""Problems stored as TOML files."""
